"""The time that a whole process takes."""

from collections.abc import Iterator
from itertools import count
from statistics import median

from benchmarks.intervals import compute_ratios, format_interval
from benchmarks.sandbox import Sandbox, replay_interleaved
from benchmarks.scale.experiment import (
    Experiment,
    Measure,
    Row,
    check_equal,
    format_baseline,
    format_duration,
)
from benchmarks.suites import write_suite
from benchmarks.workloads import Workload

SUITE = Workload("300 tests on `tokens.count`", 300, client="tokens")
UPGRADE_DELAY_SECONDS = 0.1


def measure_whole_suite(experiment: Experiment) -> Iterator[Row]:
    sandboxes = [experiment.create_sandbox(recorder="cassetter")]
    sandboxes += map(experiment.create_sandbox, experiment.interpreters)
    write_suite(sandboxes, "suite", SUITE, count())
    for sandbox in sandboxes:
        sandbox.record()
    cassetter_times, *tokvcr_times = (
        [run.process.cpu_seconds for run in runs]
        for runs in replay_interleaved(sandboxes, experiment.rounds or 6)
    )
    ratios = (format_interval(compute_ratios(cassetter_times, times), "×") for times in tokvcr_times)
    yield Row(f"{SUITE.title}: cassetter with the SDK / tokvcr, whole process", *ratios)


def measure_help(experiment: Experiment) -> Iterator[Row]:
    sandboxes = list(map(experiment.create_sandbox, experiment.interpreters))
    rounds = [
        [sandbox.run_tokvcr("--help").cpu_seconds for sandbox in sandboxes]
        for _ in range(experiment.rounds or 9)
    ]
    times, *baselines = map(list, zip(*rounds, strict=True))
    comparisons = (format_baseline(baseline, times) for baseline in baselines)
    yield Row("`tokvcr --help`", format_duration(median(times)), *comparisons)


def measure_upgrade(experiment: Experiment) -> Iterator[Row]:
    title = f"An upgrade of {{}} counts, {1000 * UPGRADE_DELAY_SECONDS:g} ms each"
    return experiment.measure_growth(title, 200, _set_up_upgrade, rounds=1)


def _set_up_upgrade(sandbox: Sandbox, request_count: int) -> Measure:
    # The warm-up test makes one of the counts.
    write_suite([sandbox], "suite", SUITE._replace(test_count=request_count - 1), count())
    service = sandbox.bench.service

    def measure() -> dict[str, float]:
        sandbox.delete_store()
        sandbox.record()
        replay_seconds = sandbox.replay().process.wall_seconds
        service.delay = UPGRADE_DELAY_SECONDS
        upgrade_seconds = sandbox.record("--tokvcr-upgrade=claude-sonnet-5-6").process.wall_seconds
        service.delay = 0
        check_equal("The number of upgrade counts", len(service.counts), request_count)
        return {"wall time added": upgrade_seconds - replay_seconds}

    return measure
