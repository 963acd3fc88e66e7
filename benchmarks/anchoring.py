"""Check the error bound of an estimated change against recorded pairs of requests, and against ctok."""

import argparse
import json
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path
from statistics import median, quantiles
from typing import Any, NamedTuple

from benchmarks.output import print_table
from tokvcr.core.request import TokenChange
from tokvcr.providers.anthropic.estimator.changes import estimate_change
from tokvcr.providers.anthropic.estimator.constants import get_constants
from tokvcr.providers.anthropic.estimator.totals import count_with_ctok

MODELS = ("claude-sonnet-4-6", "claude-sonnet-5")
MAX_GROUP_SIZE = 14
EDIT_COUNT = 600


class Result(NamedTuple):
    change: TokenChange
    actual: int
    description: str


def read_calls(path: Path) -> list[dict[str, Any]]:
    calls = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return [
        call
        for call in calls
        if "claude" in (call.get("model") or "")
        and call.get("input_total")
        and not call.get("server_iterations")
    ]


def compare_calls(calls: list[dict[str, Any]], *, within_cassette: bool) -> Iterator[Result]:
    """Compare distinct requests to one model, in both directions, of one cassette or one repository."""
    groups: defaultdict[tuple[str, ...], dict[str, dict[str, Any]]] = defaultdict(dict)
    for call in calls:
        source = call["source"] if within_cassette else call["source"].partition(":")[0]
        groups[source, call["backend"], call["model"]][json.dumps(call["request"])] = call
    for group in groups.values():
        sample = random.Random(0).sample(list(group.values()), min(len(group), MAX_GROUP_SIZE))
        for old, new in permutations(sample, 2):
            if within_cassette or old["source"] != new["source"]:
                change = estimate_change(new["model"], read_body(old), read_body(new))
                description = f"{old['source']}#{old['index']} to {new['source']}#{new['index']}"
                yield Result(change, new["input_total"] - old["input_total"], description)


def read_body(call: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in call["request"].items() if name not in ("model", "modelId")}


def iter_texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            if name in ("text", "content", "system", "description") and isinstance(item, str):
                yield item
            yield from iter_texts(item)
    elif isinstance(value, list):
        for item in value:
            yield from iter_texts(item)


def compare_edits(calls: list[dict[str, Any]], kind: str) -> Iterator[Result]:
    """Edit the recorded sentences at random. ctok gives the reference count."""
    texts = {text for call in calls for text in iter_texts(call["request"])}
    pieces = {piece for text in texts for piece in re.split(r"(?<=[.!?])\s+|\n", text)}
    sentences = sorted(piece for piece in pieces if 3 <= len(piece.split()) <= 40)
    vocabulary = sorted({word for sentence in sentences for word in sentence.split()})
    generator = random.Random(0)
    for index in range(EDIT_COUNT):
        first, old, last, other = generator.sample(sentences, 4)
        words = old.split()
        words[generator.randrange(len(words))] = generator.choice(vocabulary)
        new = {"deletion": [], "sentence": [other], "word": [" ".join(words)]}[kind]
        model, edited = MODELS[index % 2], (f"{first} {old} {last}", " ".join((first, *new, last)))
        constants = get_constants(model)
        before, after = (count_with_ctok(text, constants.generation) for text in edited)
        bodies = ({"messages": [{"role": "user", "content": text}]} for text in edited)
        yield Result(estimate_change(model, *bodies), after - before, f"{old!r} to {new!r}")


def format_row(label: str, results: list[Result], *, verbose: bool) -> list[str]:
    known = [result for result in results if not result.change.has_unknown_size]
    exceeded = [result for result in known if result.actual > result.change.max_tokens]
    passed = [result for result in known if result.change.max_tokens < 0]
    errors = [abs(result.change.tokens - result.actual) for result in known]
    for result in exceeded if verbose else ():
        print(result)
    return [
        label,
        f"{len(results):,}",
        f"{len(results) - len(known):,}",
        f"{median(errors):.0f} / {quantiles(errors, n=10)[-1]:.0f}",
        str(len(exceeded)),
        f"{sum(result.actual < 0 for result in passed):,} of {sum(result.actual < 0 for result in known):,}",
        f"{sum(result.actual > 0 for result in passed):,} of {sum(result.actual > 0 for result in known):,}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="a directory with a sequences.jsonl")
    parser.add_argument("--verbose", action="store_true", help="print each pair that exceeds its bound")
    options = parser.parse_args()
    calls = read_calls(options.recordings / "sequences.jsonl")
    results = {
        "Recorded, one cassette": compare_calls(calls, within_cassette=True),
        "Recorded, two cassettes": compare_calls(calls, within_cassette=False),
        "A sentence deleted": compare_edits(calls, "deletion"),
        "A sentence replaced": compare_edits(calls, "sentence"),
        "A word replaced": compare_edits(calls, "word"),
    }
    rows = [format_row(label, list(items), verbose=options.verbose) for label, items in results.items()]
    heading = ("Pairs", "n", "Unknown size", "Error", "Above the bound", "Reductions passed", "Growth passed")
    print_table(heading, rows)


if __name__ == "__main__":
    main()
