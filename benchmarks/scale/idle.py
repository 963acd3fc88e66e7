"""What the plugin costs a suite that counts nothing."""

from collections.abc import Iterator
from itertools import batched
from statistics import median

from benchmarks.intervals import compute_ratios, format_interval
from benchmarks.recorders import FLOOR
from benchmarks.sandbox import Run, replay_in_lockstep, replay_interleaved
from benchmarks.scale.experiment import Experiment, Row

MODULE_NAMES = [f"many/test_{index:02}.py" for index in range(20)]
TESTS_PER_MODULE = 50

HTTP_CLIENTS = {"httpx2": "Client", "httpx": "Client", "requests": "Session"}

_ONE_TEST = "def test_nothing(): pass"
_MANY_TESTS = f"""
import pytest

@pytest.mark.parametrize("index", range({TESTS_PER_MODULE}))
def test_nothing(index): pass
"""
# Patched and original methods alternate in one process, because two processes differ by more than they do.
_HTTP_TEST = """
import gc
import inspect
import os
import time

import {library}

def find_patches():
    gc.unfreeze()
    for owner in [each for each in gc.get_objects() if isinstance(each, type)]:
        for name, method in vars(owner).items():
            if inspect.isfunction(method) and hasattr(method, "__wrapped__") and is_from_tokvcr(method):
                original = inspect.unwrap(method, stop=lambda each: not is_from_tokvcr(each))
                yield owner, name, (method, original)

def is_from_tokvcr(function):
    return function.__globals__["__name__"].startswith("tokvcr.")

def test_other_calls(record_property):
    client, url = {library}.{client}(), os.environ["ANTHROPIC_BASE_URL"] + "/orders"
    # The first call imports the transport, which is patched too.
    client.post(url)
    patches = list(find_patches())
    assert patches
    seconds = ([], [])
    for index in range(300):
        for variant in (0, 1) if index % 2 else (1, 0):
            for owner, name, methods in patches:
                setattr(owner, name, methods[variant])
            start_time = time.process_time()
            assert client.post(url, json=[index]).status_code == 404
            seconds[variant].append(time.process_time() - start_time)
    record_property("seconds", seconds)
"""


def measure_idle_cost(experiment: Experiment) -> Iterator[Row]:
    # Each checkout has its own floor, because start-up time depends on the installed packages.
    sandboxes = [
        experiment.create_sandbox(python, recorder)
        for python in experiment.interpreters
        for recorder in ("tokvcr", FLOOR)
    ]
    for sandbox in sandboxes:
        sandbox.write("test_one.py", _ONE_TEST)
        for name in MODULE_NAMES:
            sandbox.write(name, _MANY_TESTS)
        # Caches the bytecode.
        sandbox.replay()

    runs = replay_interleaved(sandboxes, experiment.rounds or 21, "test_one.py")
    times = [[run.process.cpu_seconds for run in replays] for replays in runs]
    shares = (_format_added_share(*pair) for pair in batched(times, 2, strict=True))
    yield Row("Unused: added to a one-test run", *shares)

    runs = replay_in_lockstep(sandboxes, experiment.rounds or 15, "many")
    overheads = (map(_compute_test_overhead, *pair, strict=True) for pair in batched(runs, 2, strict=True))
    yield Row("Unused: added to each test", *(format_interval(samples, " µs") for samples in overheads))

    for library, client in HTTP_CLIENTS.items():
        sandbox = experiment.create_sandbox()
        sandbox.write("test_http.py", _HTTP_TEST.format(library=library, client=client))
        share = _format_added_share(*sandbox.replay().properties["seconds"])
        yield Row(f"Unused: added to another call through {library}", share)


def _format_added_share(times: list[float], floor_times: list[float]) -> str:
    return format_interval((100 * (ratio - 1) for ratio in compute_ratios(times, floor_times)), "%")


def _compute_test_overhead(run: Run, floor_run: Run) -> float:
    """Return the microseconds added to a test, in the median module."""
    differences = (run.sum_test_times(name) - floor_run.sum_test_times(name) for name in MODULE_NAMES)
    return 1e6 * median(differences) / TESTS_PER_MODULE
