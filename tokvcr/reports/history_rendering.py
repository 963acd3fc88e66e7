"""Renders a history for the terminal, and as a self-contained HTML page with no script."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tokvcr.reports.history import CommitRow, History, Increase
from tokvcr.reports.templating import render_page
from tokvcr.reports.terminal import Line, format_table
from tokvcr.storage.records import format_label
from tokvcr.text.numbers import format_number, format_quantity

_SHORT_SHA_LENGTH = 8
_TERMINAL_ROW_LIMIT = 20
# Every other column is numeric.
_TEXT_COLUMNS = frozenset(("Commit", "Date", "Subject", "Grew most"))


class _Chart(NamedTuple):
    """In `path`, x is the commit's index and y is the percentage of the height from the top."""

    title: str
    values: Sequence[int | None]
    maximum: int
    path: str


def render_lines(history: History, *, verbose: bool) -> Iterator[Line]:
    for index, test in enumerate(history.tests):
        yield f"{_get_test_column(index)}: {test}", None
    for title, rows in _build_tables(history).items():
        if visible_rows := rows[: None if verbose else _TERMINAL_ROW_LIMIT]:
            yield title, "bold"
            grid = (list(row.values()) for row in visible_rows)
            for line in format_table(list(rows[0]), grid, rows[0].keys() - _TEXT_COLUMNS):
                yield f"  {line}", None
            if omitted_count := len(rows) - len(visible_rows):
                yield f"  {format_quantity(omitted_count, 'earlier commit')} with -v", None
    yield from ((note, "yellow") for note in history.notes)


def render_html(history: History) -> str:
    charts = [_build_chart("Total", [row.total for row in history.commits])]
    for index, test in enumerate(history.tests):
        values = [row.tests[index] for row in history.commits]
        charts.append(_build_chart(f"{_get_test_column(index)}: {test}", values))
    return render_page(
        "history.html",
        ["report.css", "history.css"],
        [],
        page_title="Token history",
        history=history,
        charts=charts if history.commits else [],
        tables=dict(reversed(_build_tables(history).items())),
        text_columns=_TEXT_COLUMNS,
        sha_length=_SHORT_SHA_LENGTH,
    )


def _build_tables(history: History) -> dict[str, list[dict[str, str]]]:
    """Return the rows of each table by its title. A row maps column names to cells."""
    has_estimates = any(row.estimate_count for row in history.commits)
    return {
        "Commits": [_format_commit(row, has_estimates) for row in reversed(history.commits)],
        "Largest increases": list(map(_format_increase, history.increases)),
    }


def _format_commit(row: CommitRow, has_estimates: bool) -> dict[str, str]:
    return {
        "Commit": row.sha[:_SHORT_SHA_LENGTH],
        "Date": row.date.partition("T")[0],
        "Total": format_number(row.total),
        "Change": f"{row.change:+,}" if row.change else format_number(row.change),
        "Baselines": format_number(row.baseline_count),
        **({"Estimates": format_number(row.estimate_count)} if has_estimates else {}),
        **{_get_test_column(index): format_number(tokens) for index, tokens in enumerate(row.tests)},
        "Subject": row.subject,
    }


def _format_increase(row: Increase) -> dict[str, str]:
    return {
        "Commit": row.sha[:_SHORT_SHA_LENGTH],
        "Increase": f"{row.tokens:+,}",
        "Grown": format_number(row.baseline_count),
        "Subject": row.subject,
        "Grew most": f"{format_label((row.test, row.name))}: {row.before:,} to {row.after:,}",
    }


def _get_test_column(index: int) -> str:
    # A test id is too long for a column heading.
    return f"Test {index + 1}"


def _build_chart(title: str, values: Sequence[int | None]) -> _Chart:
    """Draw a step for each commit, on an axis from 0. A value of `None` leaves a gap."""
    maximum = max([1, *filter(None, values)])
    steps = []
    for index, value in enumerate(values):
        if value is not None:
            command = "L" if index and values[index - 1] is not None else "M"
            steps.append(f"{command}{index} {100 - 100 * value / maximum:.2f}h1")
    return _Chart(title, values, maximum, "".join(steps))
