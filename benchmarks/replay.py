"""Replay overhead of tokvcr and other recorders, above a floor where only the count method is a stub.

Each recorder records the same suites from the fake server. A round replays them in one new process for each
recorder, and the processes alternate after every workload. The measure is the CPU time of all threads, with
set-up and teardown. Every request is distinct, every test asserts its counts, and no replay may reach the
fake server. One untimed test opens each workload; it, start-up and exit are in the total below the table.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from itertools import count
from statistics import median

from benchmarks.clients import CLIENTS
from benchmarks.intervals import compute_ratios, describe_interval, format_interval
from benchmarks.output import print_environment, print_progress, print_table
from benchmarks.recorders import FLOOR
from benchmarks.sandbox import Run, Sandbox, find_interpreter, open_bench, replay_in_lockstep
from benchmarks.suites import get_timed_test_prefix, write_suite
from benchmarks.workloads import WORKLOADS

BASELINE = "baseline"

# By recorder: one run for each round.
type Runs = dict[str, list[Run]]


def main() -> None:
    options = _parse_arguments()
    names = [name for name in WORKLOADS if any(fnmatchcase(name, pattern) for pattern in options.workloads)]
    interpreters = dict.fromkeys((FLOOR, "tokvcr", *options.against), sys.executable)
    if options.baseline:
        interpreters[BASELINE] = options.baseline
    projects: dict[str, list[str]] = {}
    for name in names:
        projects.setdefault(WORKLOADS[name].settings, []).append(name)
    runs = {
        settings: _measure_project(project_names, settings, interpreters, options.rounds)
        for settings, project_names in projects.items()
    }

    _, *recorders = interpreters
    print(f"CPU µs for each call, above the floor. A ratio is {describe_interval(options.rounds)}.\n")
    print_table(
        ["Each test", "Client", *recorders, *(f"{recorder} / tokvcr" for recorder in recorders[1:])],
        (_build_row(name, runs[WORKLOADS[name].settings]) for name in names),
    )
    first_project = next(iter(runs.values()))
    totals = (
        f"{recorder} {median(run.process.cpu_seconds for run in replays):.1f} s"
        for recorder, replays in first_project.items()
    )
    print(f"\nThe whole process, with start-up, warm-up and exit: {', '.join(totals)}.")
    print_environment(*options.against)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.replay",
        description=__doc__,
        epilog=f"Workloads: {', '.join(WORKLOADS)}",
    )
    parser.add_argument("--workloads", nargs="+", default=["*"], metavar="GLOB", help="such as '*-boto3'")
    parser.add_argument("--against", nargs="*", choices=("cassetter", "vcrpy"), default=["cassetter"])
    parser.add_argument(
        "--baseline", type=find_interpreter, metavar="DIRECTORY", help="also measure this checkout's tokvcr"
    )
    parser.add_argument("--rounds", type=int, default=9, help="9 by default; a 95%% interval needs 6")
    options = parser.parse_args()
    for pattern in options.workloads:
        if not any(fnmatchcase(name, pattern) for name in WORKLOADS):
            parser.error(f"--workloads={pattern} matches no workload. --help lists them.")
    if options.rounds < 1:
        parser.error(f"--rounds={options.rounds} must be at least 1.")
    return options


def _measure_project(names: list[str], settings: str, interpreters: dict[str, str], rounds: int) -> Runs:
    with open_bench() as bench:
        sandboxes = [
            Sandbox(bench, name, "tokvcr" if name == BASELINE else name, settings, python)
            for name, python in interpreters.items()
        ]
        seeds = count(1)
        for name in names:
            write_suite(sandboxes, name, WORKLOADS[name], seeds)
        print_progress(f"Recording {len(names)} of the workloads")
        # The floor runs too, so that every project has cached bytecode.
        with ThreadPoolExecutor() as executor:
            list(executor.map(Sandbox.record, sandboxes))
        print_progress(f"Replaying {rounds} rounds")
        return dict(zip(interpreters, replay_in_lockstep(sandboxes, rounds), strict=True))


def _build_row(name: str, runs: Runs) -> list[str]:
    workload = WORKLOADS[name]
    call_count = workload.test_count * workload.calls_per_test
    prefix = get_timed_test_prefix(name)
    overheads = [
        [
            1e6 * (run.sum_test_times(prefix) - floor_run.sum_test_times(prefix)) / call_count
            for run, floor_run in zip(replays, runs[FLOOR], strict=True)
        ]
        for recorder, replays in runs.items()
        if recorder != FLOOR
    ]
    return [
        workload.title,
        CLIENTS[workload.client].title,
        *(f"{median(samples):,.0f}" for samples in overheads),
        *(format_interval(compute_ratios(samples, overheads[0]), "×") for samples in overheads[1:]),
    ]


if __name__ == "__main__":
    main()
