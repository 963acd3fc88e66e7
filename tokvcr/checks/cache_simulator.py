"""Predicts the prompt cache reads and writes of a sequence of requests, from a cold cache."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from tokvcr.checks.prefixes import find_prefixes, load_cache_prompt
from tokvcr.config.settings import Settings
from tokvcr.core.caching import CacheBlock, CachePrompt
from tokvcr.core.registry import get_caching
from tokvcr.engine.measurement import Measurement
from tokvcr.errors import RequestError
from tokvcr.models.overrides import get_overrides
from tokvcr.models.specs import get_model_spec

# Applies to a model whose minimum is not known.
DEFAULT_CACHE_MINIMUM = 1024


class CacheResult(NamedTuple):
    """The first three fields sum to the request's count."""

    read_tokens: int
    write_tokens: int
    uncached_tokens: int
    # The part of `write_tokens` that has a TTL of one hour.
    one_hour_write_tokens: int = 0


class CacheSimulator:
    """Never reads recorded cache usage, and never needs a fixture."""

    def __init__(self) -> None:
        # For each backend and model: the tokens in each prefix that ended at a breakpoint, by digest.
        self._prefix_sizes: defaultdict[tuple[str, str], dict[bytes, int]] = defaultdict(dict)

    def simulate_request(self, measurement: Measurement, settings: Settings) -> CacheResult:
        return self.simulate_prompt(measurement, load_cache_prompt(measurement, settings), settings)

    def simulate_prompt(
        self, measurement: Measurement, prompt: CachePrompt, settings: Settings
    ) -> CacheResult:
        """`prompt` is the result of `load_cache_prompt` for `measurement`."""
        total, blocks, breakpoints = measurement.tokens, prompt.blocks, prompt.breakpoints
        if prompt.error or not breakpoints:
            return CacheResult(0, 0, total)
        sizes = self._prefix_sizes[measurement.backend, measurement.model]
        minimum = get_cache_minimum(measurement.model, settings) or DEFAULT_CACHE_MINIMUM
        hits = (index for index in prompt.lookup_indexes if sizes.get(blocks[index].digest, 0) >= minimum)
        hit_index = max(hits, default=-1)
        read_tokens = min(sizes[blocks[hit_index].digest], total) if hit_index >= 0 else 0

        # A prefix that is the whole request has an exact size. Any other is estimated once.
        if breakpoints[-1] == len(blocks) - 1 > hit_index:
            sizes[blocks[-1].digest] = total
        if new_indexes := [index for index in breakpoints if blocks[index].digest not in sizes]:
            offsets = [0.0, *accumulate(_estimate_blocks(measurement, settings, blocks))]
            for index in new_indexes:
                # Scale between the two known sizes around `index`.
                start, end, base, span = (
                    (hit_index + 1, len(blocks), read_tokens, total - read_tokens)
                    if index > hit_index
                    else (0, hit_index + 1, 0, read_tokens)
                )
                share = (offsets[index + 1] - offsets[start]) / (offsets[end] - offsets[start] or 1)
                sizes[blocks[index].digest] = base + round(span * share)

        cached_tokens = one_hour_tokens = read_tokens
        for index in breakpoints:
            if index > hit_index and (size := min(sizes[blocks[index].digest], total)) >= minimum:
                cached_tokens = max(cached_tokens, size)
                if blocks[index].ttl == "1h":
                    one_hour_tokens = cached_tokens
        return CacheResult(
            read_tokens, cached_tokens - read_tokens, total - cached_tokens, one_hour_tokens - read_tokens
        )


def simulate_cache(settings: Settings, measurements: Iterable[Measurement]) -> list[CacheResult]:
    simulator = CacheSimulator()
    return [simulator.simulate_request(measurement, settings) for measurement in measurements]


def simulate_usage(settings: Settings, measurements: list[Measurement]) -> list[CacheResult]:
    """Like `simulate_cache`, but hashes no block if no request has a breakpoint."""
    if has_breakpoints(measurements):
        return simulate_cache(settings, measurements)
    return [CacheResult(0, 0, measurement.tokens) for measurement in measurements]


def has_breakpoints(measurements: list[Measurement]) -> bool:
    """Return `False` if a body is malformed: a mock may have counted it, but it has no blocks to simulate."""
    try:
        return sum(len(find_prefixes(measurement)) for measurement in measurements) > 0
    except AttributeError, KeyError, TypeError:
        return False


def get_cache_minimum(model: str, settings: Settings) -> int | None:
    # Unlike `model_info`, this loads no price table.
    resolved_model, overrides = get_overrides(model, settings)
    return overrides.cache_minimum or get_model_spec(resolved_model).cache_minimum


def _estimate_blocks(measurement: Measurement, settings: Settings, blocks: list[CacheBlock]) -> list[float]:
    request, model = measurement.load_original_request(), settings.resolve_model(measurement.model)
    try:
        return get_caching(request.api).estimate_cache_blocks(request, model, blocks, measurement.tokens)
    except RequestError:
        # The service counted content that the estimator rejects.
        return [len(str(block.content)) for block in blocks]
