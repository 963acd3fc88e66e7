"""Builds the cache profile of a tracked baseline, and explains a loss of cache reads."""

import json
from collections import Counter
from functools import cache
from operator import eq
from typing import NamedTuple

from tokvcr.checks.cache_simulator import (
    DEFAULT_CACHE_MINIMUM,
    CacheResult,
    CacheSimulator,
    get_cache_minimum,
    has_breakpoints,
)
from tokvcr.checks.costs import compute_optional_cost
from tokvcr.checks.prefixes import find_cache_loss, load_cache_prompt
from tokvcr.checks.timestamps import has_coarse_clock, mask_coarse_timestamps
from tokvcr.config.settings import Settings
from tokvcr.engine.measurement import Measurement
from tokvcr.storage.records import CachedRequest, CacheProfile
from tokvcr.text.numbers import format_dollars

# A prefix's size varies with its masked values, so one at the cache minimum would be lost by chance.
_MINIMUM_MARGIN = 1.02


class _Turn(NamedTuple):
    """Has no content, since the turns of a conversation together are quadratic in its length."""

    measurement: Measurement
    breakpoints: list[int]
    usage: CacheResult
    blocks: CachedRequest


def build_cache_profile(
    settings: Settings, measurements: list[Measurement], stored: CacheProfile | None
) -> CacheProfile | None:
    """Return `None` if no request reads the cache. `stored` is the profile to be checked against, if any."""
    if len(measurements) < 2 or not has_breakpoints(measurements):
        return None
    ignores_clock = stored.ignores_clock if stored else any(map(has_coarse_clock, measurements))
    turns = _simulate_turns(settings, measurements, ignores_clock, 1 if stored else _MINIMUM_MARGIN)
    if not any(turn.blocks.read_block_count for turn in turns):
        return None
    read_tokens = sum(turn.usage.read_tokens for turn in turns)
    return CacheProfile(sorted(turn.blocks for turn in turns), read_tokens, ignores_clock)


def describe_cache_loss(
    settings: Settings, stored: CacheProfile, measurements: list[Measurement]
) -> list[str]:
    """Return the cause and the cost, as lines of `BaselineRow.diff`."""
    turns = _simulate_turns(settings, measurements, stored.ignores_clock, 1)
    # The cause indents its diff by two spaces.
    lines = [
        line.removeprefix("  ") if line.startswith("  ") else f"  {line}"
        for line in _find_cause(settings, stored, turns).splitlines()
    ]
    if (lost_tokens := stored.read_tokens - sum(turn.usage.read_tokens for turn in turns)) > 0:
        cost = f"  About {lost_tokens:,} fewer tokens are read from the cache in each run of the test"
        if (usd := _compute_added_cost(settings, turns, lost_tokens)) is not None:
            cost += f": +{format_dollars(1000 * usd)[0]} per 1,000 runs"
        lines.append(f"{cost}.")
    return lines


def _simulate_turns(
    settings: Settings, measurements: list[Measurement], ignores_clock: bool, minimum_margin: float
) -> list[_Turn]:
    """Simulate from the shortest request to the longest, so that the order sent has no effect."""
    if ignores_clock:
        measurements = list(map(mask_coarse_timestamps, measurements))
    # A conversation is usually sent in that order, and then each prompt is built once.
    turns = _simulate_in_order(settings, measurements, minimum_margin)
    ordered = [turn.measurement for turn in sorted(turns, key=_get_turn_rank)]
    return turns if ordered == measurements else _simulate_in_order(settings, ordered, minimum_margin)


def _get_turn_rank(turn: _Turn) -> tuple[int, list[int], str]:
    return turn.blocks.block_count, turn.breakpoints, turn.measurement.request_id


def _simulate_in_order(
    settings: Settings, measurements: list[Measurement], minimum_margin: float
) -> list[_Turn]:
    simulator, turns, entries = CacheSimulator(), [], set[tuple[str, str, bytes]]()
    for measurement in measurements:
        prompt = load_cache_prompt(measurement, settings)
        usage = simulator.simulate_prompt(measurement, prompt, settings)
        target = measurement.backend, measurement.model
        keys = {index: (*target, prompt.blocks[index].digest) for index in prompt.lookup_indexes}
        minimum = get_cache_minimum(measurement.model, settings) or DEFAULT_CACHE_MINIMUM
        read_count = 0
        if usage.read_tokens >= minimum * minimum_margin:
            read_count = max((index + 1 for index, key in keys.items() if key in entries), default=0)
        breakpoints = prompt.breakpoints
        entries.update(keys[index] for index in breakpoints)
        turns.append(_Turn(measurement, breakpoints, usage, CachedRequest(len(prompt.blocks), read_count)))
    return turns


def _find_cause(settings: Settings, stored: CacheProfile, turns: list[_Turn]) -> str:
    """Compare each turn that differs from `stored` with the earlier turn that has most blocks in common."""

    @cache
    def hash_blocks(index: int) -> list[int]:
        blocks = load_cache_prompt(turns[index].measurement, settings).blocks
        return [hash(json.dumps(block.content, sort_keys=True)) for block in blocks]

    unmatched = Counter(stored.requests)
    for index, turn in enumerate(turns):
        unmatched[turn.blocks] -= 1
        if index == 0 or unmatched[turn.blocks] >= 0:
            continue
        _, previous_index = max(
            (sum(map(eq, hash_blocks(other), hash_blocks(index), strict=False)), other)
            for other in range(index)
        )
        previous = turns[previous_index]
        if not (turn.breakpoints and previous.breakpoints):
            return "A request has no cache breakpoint."
        if cause := find_cache_loss(previous.measurement, turn.measurement, settings):
            return cause
    return "A cache breakpoint was removed or moved, or its prefix is now under the model's cache minimum."


def _compute_added_cost(settings: Settings, turns: list[_Turn], lost_tokens: int) -> float | None:
    """Return the USD that would be saved if the last turns read `lost_tokens` more from the cache."""
    restored: list[CacheResult] = []
    for turn in reversed(turns):
        usage = turn.usage
        tokens = min(lost_tokens, usage.write_tokens + usage.uncached_tokens)
        lost_tokens -= tokens
        write_tokens = max(usage.write_tokens - tokens, 0)
        uncached_tokens = usage.uncached_tokens + usage.write_tokens - write_tokens - tokens
        one_hour_tokens = min(usage.one_hour_write_tokens, write_tokens)
        restored.insert(
            0, CacheResult(usage.read_tokens + tokens, write_tokens, uncached_tokens, one_hour_tokens)
        )
    measurements = [turn.measurement for turn in turns]
    before = compute_optional_cost(settings, measurements, restored)
    after = compute_optional_cost(settings, measurements, [turn.usage for turn in turns])
    return None if before is None or after is None else after - before
