"""CPU time beyond replay overhead: idle cost, large requests, long conversations, commands, a large store."""

import argparse
import sys

from benchmarks.output import print_environment, print_table
from benchmarks.sandbox import find_interpreter, open_bench
from benchmarks.scale import commands, conversations, idle, large_requests, large_store, processes
from benchmarks.scale.experiment import SIZE_FACTOR, Experiment

GROUPS = {
    "idle": idle.measure_idle_cost,
    "process": processes.measure_whole_suite,
    "help": processes.measure_help,
    "upgrade": processes.measure_upgrade,
    "requests": large_requests.measure_large_requests,
    "patterns": large_requests.measure_repetitive_text,
    "memory": large_requests.measure_memory,
    "breakdown": conversations.measure_breakdown,
    "conversation": conversations.measure_tracked_conversation,
    "tracking": conversations.measure_tracked_suite,
    "init": commands.measure_init,
    "context": commands.measure_context,
    "history": commands.measure_history,
    "store": large_store.measure_store,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    default_groups = [name for name in GROUPS if name != "store"]
    parser.add_argument(
        "--only", nargs="+", choices=GROUPS, default=default_groups, help="by default, all but `store`"
    )
    parser.add_argument(
        "--baseline", type=find_interpreter, metavar="DIRECTORY", help="also measure this checkout's tokvcr"
    )
    parser.add_argument("--rounds", type=int, help="by default, from 1 for the slowest groups to 21")
    parser.add_argument("--quick", action="store_true", help="a tenth of each size, and one round")
    options = parser.parse_args()
    if options.rounds is not None and options.rounds < 1:
        parser.error(f"--rounds={options.rounds} must be at least 1.")

    columns = {
        "measure": "Measure",
        "result": "Result",
        "smaller_result": f"At 1/{SIZE_FACTOR} of the size",
        "growth": "Growth",
    }
    interpreters = [sys.executable]
    if options.baseline:
        interpreters.append(options.baseline)
        columns["baseline"] = "Baseline, and baseline / result"
    print("Median CPU time, unless a row says otherwise. Parentheses contain a confidence interval.\n")
    with open_bench() as bench:
        rounds = options.rounds or (1 if options.quick else None)
        experiment = Experiment(bench, interpreters, rounds, size_divisor=10 if options.quick else 1)
        rows = (row for name in dict.fromkeys(options.only) for row in GROUPS[name](experiment))
        print_table(list(columns.values()), ([getattr(row, name) for name in columns] for row in rows))
    print_environment("tokvcr", "cassetter")


if __name__ == "__main__":
    main()
