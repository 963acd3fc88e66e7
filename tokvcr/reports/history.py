"""Computes the totals and the largest increases of a sequence of commits. All text is redacted."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from msgspec import Struct

from tokvcr.errors import SettingsError
from tokvcr.redaction.secrets import collect_secret_values, redact, redact_name, redact_test_id
from tokvcr.storage.records import Baseline, Identity
from tokvcr.text.numbers import format_quantity

_MAX_INCREASE_COUNT = 10


class Snapshot(NamedTuple):
    """The baselines of one commit. They are incomplete if `error` is set."""

    sha: str
    date: str
    subject: str
    baselines: Mapping[Identity, Baseline]
    error: str | None


class CommitRow(Struct):
    sha: str
    date: str
    subject: str
    total: int
    # `None` for the first commit.
    change: int | None
    baseline_count: int
    estimate_count: int
    # The sum for each of `History.tests`, or `None` where it matches no baseline.
    tests: list[int | None]


class Increase(Struct):
    """`tokens` is the sum over the baselines that grew. The fields from `test` on are of the largest."""

    sha: str
    subject: str
    tokens: int
    baseline_count: int
    test: str
    name: str
    before: int
    after: int


class SkippedCommit(Struct):
    sha: str
    message: str


class History(Struct):
    tests: list[str]
    commits: list[CommitRow] = []
    increases: list[Increase] = []
    skipped: list[SkippedCommit] = []
    notes: list[str] = []


def build_history(snapshots: Iterable[Snapshot], selectors: Sequence[str]) -> History:
    """`snapshots` are oldest first. With `selectors`, only the tests that they match count as increases."""
    secrets = collect_secret_values(os.environ)
    history = History([redact(redact_test_id(selector), secrets) for selector in selectors])
    matchers = [_compile_selector(selector) for selector in selectors]
    previous: Mapping[Identity, Baseline] = {}
    for sha, date, subject, baselines, error in snapshots:
        if error:
            history.skipped.append(SkippedCommit(sha, redact(error, secrets)))
            continue
        selections = [
            {identity: baseline for identity, baseline in baselines.items() if is_match(baseline.test)}
            for is_match in matchers
        ]
        total = _sum_tokens(baselines)
        row = CommitRow(
            sha,
            date,
            redact(subject, secrets),
            total,
            change=total - history.commits[-1].total if history.commits else None,
            baseline_count=len(baselines),
            estimate_count=sum(item.source not in ("api", "usage") for item in baselines.values()),
            tests=[_sum_tokens(selection) if selection else None for selection in selections],
        )
        history.commits.append(row)
        selected = dict(item for selection in selections for item in selection.items())
        if increase := _find_increase(row, previous, selected if selectors else baselines):
            history.increases.append(increase)
        previous = baselines

    for index, selector in enumerate(history.tests):
        if history.commits and all(row.tests[index] is None for row in history.commits):
            raise SettingsError(
                f"TEST={selector!r} matches no baseline in any commit. Pass a test id, or whole words of one."
            )
    history.increases.sort(key=lambda increase: -increase.tokens)
    del history.increases[_MAX_INCREASE_COUNT:]
    for increase in history.increases:
        increase.test = redact(redact_test_id(increase.test), secrets)
        increase.name = redact(redact_name(increase.name), secrets)
    if history.skipped:
        history.notes.append(
            f"Skipped {format_quantity(len(history.skipped), 'commit')} with an invalid file. "
            f"The next valid commit includes the changes. {history.skipped[-1].message}"
        )
    return history


def _compile_selector(selector: str) -> Callable[[str], bool]:
    """Match whole words, so that `test_a` does not select `test_ab`."""
    escaped = re.escape(redact_test_id(selector))
    pattern = re.compile(rf"(?!\B\w){escaped}(?!\B\w)")
    return cache(lambda test: pattern.search(test) is not None)


def _sum_tokens(baselines: Mapping[Identity, Baseline]) -> int:
    return sum([baseline.tokens for baseline in baselines.values()])


def _find_increase(
    row: CommitRow, previous: Mapping[Identity, Baseline], current: Mapping[Identity, Baseline]
) -> Increase | None:
    growth = {
        identity: new.tokens - old.tokens
        for identity, new in current.items()
        if (old := previous.get(identity)) is not None and new.tokens > old.tokens
    }
    if not growth:
        return None
    largest = max(growth, key=growth.__getitem__)
    before, after = previous[largest].tokens, current[largest].tokens
    return Increase(row.sha, row.subject, sum(growth.values()), len(growth), *largest, before, after)
