"""Renders GitHub Flavored Markdown, for a pull request comment or a job summary."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tokvcr.core.results import Report
from tokvcr.reports import summary
from tokvcr.reports.findings import Finding, group_baselines, group_problems
from tokvcr.reports.tables import PRICE_LEGEND, Row, Table, build_change_tables, build_detail_tables
from tokvcr.text.display import sanitize_line, truncate_text
from tokvcr.text.numbers import format_quantity

# GitHub's limit is 65,536 characters. The margin is for text that a bot adds to the comment.
_MAX_BYTES = 60_000
# Divided among the sections, so that one long table cannot use all of `_MAX_BYTES`.
_RESERVED_ROW_BYTES = 20_000
# For the titles, diffs and commands of each list of findings.
_MAX_FINDING_BYTES = 16_000
_MAX_FINDINGS = 20
_MAX_DIFF_LINES = 15
# For a table that needs no review.
_MAX_ROUTINE_ROWS = 20
_MAX_NAME_LENGTH = 200
_MAX_TEXT_LENGTH = 500

_PLAIN_WORD = re.compile(r"\(?(?:[^\W_]+(?:'s)?|[-+]?\$?\d[\d,.]*%?)[).,;:]{0,2}")


class _Section(NamedTuple):
    """Only `lines`, which has `line_count` items, can be truncated."""

    header_lines: list[str]
    lines: Iterable[str]
    line_count: int
    footer_lines: Sequence[str] = ()
    is_collapsed: bool = False

    def measure_fixed_bytes(self) -> int:
        return len("\n".join([*self.header_lines, *self.footer_lines]).encode())


def render(report: Report) -> str:
    sections = [
        *_build_finding_sections(group_baselines(report)),
        *_build_finding_sections(group_problems(report)),
        *(_build_table_section(table) for table in build_change_tables(report)),
        *_build_list_sections(report),
        *(
            _build_table_section(table, f"{table.title} ({len(table.records):,})", _MAX_ROUTINE_ROWS)
            for table in build_detail_tables(report)
        ),
    ]
    totals = "".join(f"\n- {_escape_dollars(line)}" for line in summary.list_total_lines(report))
    parts = [f"## Token counts\n\n**{summary.decide_verdict(report).text}**\n{totals}\n"]
    reserved = [section.measure_fixed_bytes() + _RESERVED_ROW_BYTES // len(sections) for section in sections]
    remaining_bytes = _MAX_BYTES
    for number, section in enumerate(sections, 1):
        parts.append(_render_section(section, remaining_bytes - sum(reserved[number:])))
        remaining_bytes -= len(parts[-1].encode())
    if any(section.header_lines[-1].startswith("|") for section in sections):
        parts.append(f"<sub>{_escape_dollars(PRICE_LEGEND)}.</sub>\n")
    return "\n".join(parts)


def _render_section(section: _Section, remaining_bytes: int) -> str:
    remaining_bytes -= section.measure_fixed_bytes()
    body_lines = []
    for line in section.lines:
        remaining_bytes -= len(line.encode()) + 1
        if remaining_bytes < 0:
            break
        body_lines.append(line)
    lines = [*section.header_lines, *body_lines, *section.footer_lines, ""]
    if omitted_count := section.line_count - len(body_lines):
        lines += [_format_omitted_count(omitted_count, "more row"), ""]
    return "\n".join([*lines, "</details>", ""] if section.is_collapsed else lines)


def _build_finding_sections(findings: list[Finding]) -> Iterator[_Section]:
    remaining_bytes = _MAX_FINDING_BYTES
    for index, finding in enumerate(findings):
        section = _build_finding_section(finding)
        remaining_bytes -= section.measure_fixed_bytes()
        if index == _MAX_FINDINGS or (index and remaining_bytes < 0):
            yield _Section([_format_omitted_count(len(findings) - index, "more finding")], (), 0)
            return
        yield section


def _build_finding_section(finding: Finding) -> _Section:
    lines = [f"### {_format_text(finding.title)}", ""]
    if finding.diff:
        diff = list(map(_shorten_line, finding.diff[:_MAX_DIFF_LINES]))
        lines += _format_code_block(diff, "diff")
    details = [f"- {_format_text(line)}" for line in finding.details if line.strip()]
    if details:
        lines += [*details[:_MAX_DIFF_LINES], ""]
    if omitted_count := sum(len(part[_MAX_DIFF_LINES:]) for part in (finding.diff, details)):
        lines += [_format_omitted_count(omitted_count, "more line"), ""]
    if finding.command:
        lines += [f"{finding.command_label}:", "", *_format_code_block([finding.command], "sh")]
    table = finding.table
    section = _build_table_section(table, table.title, _MAX_ROUTINE_ROWS if finding.is_routine else None)
    return section._replace(header_lines=lines + section.header_lines)


def _build_table_section(table: Table, collapsed_title: str = "", limit: int | None = None) -> _Section:
    is_collapsed, rows = bool(collapsed_title), table.iter_rows(limit)
    if is_collapsed:
        heading = f"<details><summary>{collapsed_title}</summary>"
    else:
        heading = f"### {_format_text(table.title)}"
    if not (columns := table.columns):
        items = (f"- {_format_name(row.label)}" for row in rows)
        return _Section([heading, ""], items, len(table.records), (), is_collapsed)
    header = _join_cells(["Test", *map(_escape_dollars, columns), "Notes"])
    numeric_columns = table.numeric_columns
    alignments = ("--:" if column in numeric_columns else ":--" for column in columns)
    delimiter_row = _join_cells([":--", *alignments, ":--"])
    lines = (_format_row(_format_name(row.label), row, columns) for row in rows)
    total = [_format_row(f"**{table.total.label}**", table.total, columns)] if table.total else []
    return _Section([heading, "", header, delimiter_row], lines, len(table.records), total, is_collapsed)


def _format_row(first_cell: str, row: Row, columns: list[str]) -> str:
    notes = [f"_{source_label}_" for source_label in row.source_labels]
    if row.notes:
        notes.append(_format_text("; ".join(row.notes)))
    cells = (_format_text(row.cells.get(column, "")) for column in columns)
    return _join_cells([first_cell, *cells, "; ".join(notes)])


def _join_cells(cells: list[str]) -> str:
    # A pipe ends a cell even inside a code span.
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _build_list_sections(report: Report) -> Iterator[_Section]:
    if reasons := summary.list_untracked_reasons(report):
        yield _Section(["### Not tracked", ""], (f"- {_format_text(line)}" for line in reasons), len(reasons))
    for title, names in summary.list_unused_entries(report):
        yield _Section([f"### {title}", ""], (f"- {_format_name(name)}" for name in names), len(names))
    if notes := summary.get_notes(report):
        yield _Section(["### Notes", ""], (f"- {_format_text(note)}" for note in notes), len(notes))


def _format_omitted_count(count: int, noun: str) -> str:
    return f"_{format_quantity(count, noun)} omitted. See the HTML or JSON report._"


def _format_code_block(lines: list[str], language: str) -> list[str]:
    fence = _build_fence("\n".join(lines)).ljust(3, "`")
    return [fence + language, *lines, fence, ""]


def _build_fence(text: str) -> str:
    return "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)


def _shorten_line(text: str, limit: int = _MAX_NAME_LENGTH) -> str:
    return truncate_text(sanitize_line(text), limit)


def _format_name(text: str) -> str:
    return _format_code_span(_shorten_line(text))


def _format_text(text: str) -> str:
    words = _shorten_line(text, _MAX_TEXT_LENGTH).split()
    return " ".join(
        _escape_dollars(word) if _PLAIN_WORD.fullmatch(word) else _format_code_span(word) for word in words
    )


def _escape_dollars(text: str) -> str:
    # GitHub renders text between two dollar signs as math.
    return text.replace("$", r"\$")


def _format_code_span(text: str) -> str:
    # Backslash escapes are insufficient: GitHub detects mentions, links and emoji after unescaping.
    if "`" not in text:
        return f"`{text}`"
    fence = _build_fence(text)
    return f"{fence} {text} {fence}"
