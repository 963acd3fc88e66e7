"""Score the cache simulator's predicted reads against recorded conversations that start with a cold cache."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.anchoring import read_body, read_calls
from tokvcr.checks.cache_simulator import CacheSimulator
from tokvcr.config.settings import Settings, load_settings
from tokvcr.core.calls import ClientConfig
from tokvcr.core.json_types import create_snapshot
from tokvcr.core.request import CountRequest
from tokvcr.engine.measurement import Measurement, RetainedRequest
from tokvcr.normalization.path_roots import get_local_roots
from tokvcr.providers.anthropic.formats.converse import is_converse

# As a share of the request's size.
MAX_ERROR = 0.05


class Prediction(NamedTuple):
    call_id: str
    predicted_tokens: int
    recorded_tokens: int
    total_tokens: int
    has_breakpoint: bool

    @property
    def error(self) -> float:
        return abs(self.predicted_tokens - self.recorded_tokens) / self.total_tokens


def get_recorded_reads(call: dict[str, Any]) -> int:
    return call["usage"].get("cache_read_input_tokens") or call["usage"].get("cacheReadInputTokens") or 0


def build_measurement(call: dict[str, Any], settings: Settings) -> Measurement:
    """Return the request and its total, without the recorded cache usage."""
    body = read_body(call)
    envelope = CountRequest(
        call["backend"], call["model"], {}, api="converse" if is_converse(body) else "messages"
    )
    return Measurement(
        tokens=call["input_total"],
        model=call["model"],
        route=call["backend"],
        request=RetainedRequest(envelope, partial(create_snapshot, body)),
        client_config=ClientConfig(),
        path_roots=get_local_roots(str(settings.root), None),
    )


def predict_reads(directory: Path) -> Iterator[Prediction]:
    """Skip a conversation whose first call read the cache, and calls with server iterations."""
    settings, conversations = load_settings(), defaultdict(list)
    for call in read_calls(directory / "sequences.jsonl"):
        if call["operation"] == "generation":
            conversations[call["source"]].append(call)
    for calls in conversations.values():
        # With no cache write before it, the first read comes from outside the recording.
        if get_recorded_reads(calls[0]):
            continue
        simulator = CacheSimulator()
        for call in calls:
            result = simulator.simulate_request(build_measurement(call, settings), settings)
            text = json.dumps(call["request"])
            yield Prediction(
                f"{call['source']}#{call['index']}",
                result.read_tokens,
                get_recorded_reads(call),
                call["input_total"],
                '"cache_control"' in text or '"cachePoint"' in text,
            )


def group_predictions(directory: Path) -> dict[str, list[Prediction]]:
    predictions = list(predict_reads(directory))
    misses = [prediction for prediction in predictions if not prediction.recorded_tokens]
    return {
        "hits": [prediction for prediction in predictions if prediction.recorded_tokens],
        "misses": misses,
        "misses with a breakpoint": [prediction for prediction in misses if prediction.has_breakpoint],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="a directory with a sequences.jsonl")
    for name, predictions in group_predictions(parser.parse_args().recordings).items():
        outliers = [prediction for prediction in predictions if prediction.error > MAX_ERROR]
        max_error = max((prediction.error for prediction in predictions), default=0)
        print(
            f"{name}: {len(predictions) - len(outliers)} of {len(predictions)} within {MAX_ERROR:.0%}, "
            f"maximum error {max_error:.1%}"
        )
        for outlier in outliers:
            print(f"  {outlier}")


if __name__ == "__main__":
    main()
