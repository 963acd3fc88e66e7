"""Measure the error of OpenAI and Gemini estimates against the counts and usage in a set of cassettes."""

import argparse
import json
import random
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations
from pathlib import Path
from statistics import median, quantiles

from benchmarks.output import print_table
from tokvcr.core.registry import get_provider
from tokvcr.core.request import CountRequest
from tokvcr.errors import RequestError
from tokvcr.importers.calls import ImportOptions, parse_call
from tokvcr.importers.cassette_files import find_cassette_files, parse_cassette
from tokvcr.importers.layouts import read_http_calls

FAMILIES = ("GPT", "Gemini")
MAX_CASSETTE_BYTES = 500_000
MAX_GROUP_SIZE = 40

type Sample = tuple[CountRequest, int]


def read_samples(directory: Path) -> Iterator[Sample]:
    for path in sorted(find_cassette_files(directory)):
        content = path.read_bytes() if path.stat().st_size <= MAX_CASSETTE_BYTES else b""
        if b"api.openai.com" not in content and b"googleapis.com" not in content:
            continue
        calls = []
        with suppress(ValueError):
            calls = read_http_calls(parse_cassette(path, content)) or []
        for http_request, http_response in calls:
            with suppress(ValueError):
                call = parse_call(http_request, http_response, ImportOptions())
                if call and call.response.input_tokens and not call.response.custom_endpoint:
                    yield call.request, call.response.input_tokens


def measure_errors(samples: list[Sample], *, use_tokenizer: bool) -> list[float]:
    errors = []
    for request, tokens in samples:
        provider = get_provider(request.backend)
        with suppress(RequestError):
            estimate = provider.estimate_tokens(request.model, request.body, use_tokenizer=use_tokenizer)
            errors.append(100 * abs(estimate - tokens) / tokens)
    return errors


def compare_pairs(samples: list[Sample]) -> tuple[str, ...]:
    """Compare requests to one model in both directions, except where the change is of unknown size."""
    groups: defaultdict[tuple[str, ...], list[Sample]] = defaultdict(list)
    for request, tokens in samples:
        groups[request.backend, request.api, request.model].append((request, tokens))
    reductions, increases = [], []
    for (backend, _, model), group in groups.items():
        selected = random.Random(0).sample(group, min(len(group), MAX_GROUP_SIZE))
        for (old, old_tokens), (new, new_tokens) in permutations(selected, 2):
            change = get_provider(backend).estimate_change(model, old.body, new.body)
            if not change.has_unknown_size and new_tokens != old_tokens:
                (increases if new_tokens > old_tokens else reductions).append(change.max_tokens < 0)
    return tuple(f"{sum(verdicts):,} of {len(verdicts):,}" for verdicts in (reductions, increases))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIRECTORY")
    samples = {
        json.dumps([request.backend, request.model, request.body]): (request, tokens)
        for directory in parser.parse_args().directories
        for request, tokens in read_samples(directory)
    }
    rows = []
    for family in FAMILIES:
        group = [item for item in samples.values() if get_provider(item[0].backend).model_family == family]
        errors = [measure_errors(group, use_tokenizer=use_tokenizer) for use_tokenizer in (True, False)]
        cells = [f"{median(values):.1f} / {quantiles(values, n=10)[-1]:.1f}" for values in errors]
        rows.append((family, f"{len(errors[0])} of {len(group)}", *cells, *compare_pairs(group)))
    print_table(("Models", "Estimated", "Tokenizer", "Byte rule", "Reductions passed", "Growth passed"), rows)


if __name__ == "__main__":
    main()
