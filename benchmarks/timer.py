"""A pytest plugin that writes each test's CPU time, with set-up and teardown, to timer.json.

The time is that of all threads, from the start of one test to the start of the next. With `BARRIER_VARIABLE`
set to a socket's descriptor, the process waits for its parent before each module and after the last.
"""

import gc
import json
import os
import time
from collections.abc import Generator
from itertools import pairwise

import pytest

FILE_NAME = "timer.json"
BARRIER_VARIABLE = "BENCHMARK_BARRIER"

_start_times: dict[str, float] = {}
_modules: set[str] = set()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    if (module := item.nodeid.partition("::")[0]) not in _modules:
        _modules.add(module)
        _wait_at_barrier()
    _start_times[item.nodeid] = time.process_time()
    return (yield)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    # A full collection of everything imported takes as long as a whole workload, and falls on any one test.
    gc.freeze()
    if BARRIER_VARIABLE in os.environ and hasattr(os, "sched_setaffinity"):
        # Virtual CPUs differ in speed, so the paired processes share one.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    outcome = yield
    _wait_at_barrier()
    end_time = time.process_time()
    gc.unfreeze()
    durations = [end - start for start, end in pairwise([*_start_times.values(), end_time])]
    readings = {
        "tests": dict(zip(_start_times, durations, strict=True)),
        "properties": {name: value for item in session.items for name, value in item.user_properties},
        "end_time": end_time,
    }
    (session.config.rootpath / FILE_NAME).write_text(json.dumps(readings))
    return outcome


def _wait_at_barrier() -> None:
    if descriptor := os.environ.get(BARRIER_VARIABLE):
        os.write(int(descriptor), b".")
        os.read(int(descriptor), 1)
