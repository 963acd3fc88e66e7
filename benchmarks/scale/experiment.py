"""Runs a workload at two sizes in each checkout, and formats the results."""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from statistics import median
from typing import NamedTuple, Self

from benchmarks.intervals import compute_ratios
from benchmarks.sandbox import Bench, Sandbox, rotate_list

SIZE_FACTOR = 4

# Runs one round, and returns seconds by the name of the measure.
type Measure = Callable[[], dict[str, float]]


class Row(NamedTuple):
    measure: str
    result: str
    baseline: str = ""
    smaller_result: str = ""
    growth: str = ""


@dataclass(frozen=True)
class Experiment:
    bench: Bench
    # This checkout's interpreter, then the baseline's if there is one.
    interpreters: list[str]
    # Replaces each group's own number of rounds.
    rounds: int | None
    size_divisor: int
    _sandbox_ids: Iterator[int] = field(default_factory=count)

    def create_sandbox(self, python: str = sys.executable, recorder: str = "tokvcr") -> Sandbox:
        return Sandbox(self.bench, f"project-{next(self._sandbox_ids)}", recorder, python=python)

    def require_command(self, command: str) -> Self:
        """Return the experiment without the baseline, if the baseline's tokvcr lacks `command`."""
        current, *baselines = self.interpreters
        supported = [
            python
            for python in baselines
            if re.search(rf"(?m)^    {command}\b", self.create_sandbox(python).run_tokvcr("--help").output)
        ]
        return replace(self, interpreters=[current, *supported])

    def measure_growth(
        self, title: str, size: int, set_up: Callable[[Sandbox, int], Measure], rounds: int = 3
    ) -> Iterator[Row]:
        """Yield a row for each measure. `title` is formatted with the size.

        The baseline runs only at the larger size. All projects alternate in each round.
        """
        size //= self.size_divisor
        projects = [(sys.executable, size // SIZE_FACTOR), *((python, size) for python in self.interpreters)]
        measures = [set_up(self.create_sandbox(python), project_size) for python, project_size in projects]
        results: dict[Measure, list[dict[str, float]]] = {measure: [] for measure in measures}
        for index in range(self.rounds or rounds):
            for measure in rotate_list(measures, index):
                results[measure].append(measure())
        for name in results[measures[0]][0]:
            smaller, larger, *baselines = ([times[name] for times in each] for each in results.values())
            yield Row(
                f"{title.format(size)}: {name}",
                format_duration(median(larger)),
                "".join(format_baseline(baseline, larger) for baseline in baselines),
                format_duration(median(smaller)),
                f"{median(compute_ratios(larger, smaller)):.1f}×",
            )


def format_duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def format_baseline(baseline_times: list[float], times: list[float]) -> str:
    return f"{format_duration(median(baseline_times))}, {median(compute_ratios(baseline_times, times)):.1f}×"


def check_equal(description: str, actual: object, expected: object) -> None:
    if actual != expected:
        sys.exit(f"{description} is {actual!r}, expected {expected!r}.")
