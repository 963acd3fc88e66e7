"""Computes the SVG geometry of a test's cache chart: one stacked bar for each turn, in pixels."""

from collections.abc import Sequence
from itertools import batched
from math import ceil
from typing import NamedTuple

from tokvcr.core.results import CacheRow, CacheTurn

# In stacking order, from the axis up. Each is also a CSS class.
SERIES = ("cached", "written", "uncached")
HEIGHT = 56
_MAX_WIDTH = 400
_MAX_BAR_WIDTH = 20
_MIN_WIDTH_FOR_GAP = 5
_MAX_BARS = 200
# These two limits bound the size of the page.
_MAX_PAGE_BARS = 5_000
_MAX_PAGE_CHARTS = 500


class Chart(NamedTuple):
    width: int
    bar_width: int
    # The path data of each series that has tokens.
    paths: dict[str, str]
    tooltips: list[str]
    caption: str


def build_charts(rows: Sequence[CacheRow]) -> dict[int, Chart]:
    """Return the charts of the first `rows` that fit the page limits, keyed by `id(row)`."""
    charts: dict[int, Chart] = {}
    bar_count = 0
    for row in rows:
        if len(charts) == _MAX_PAGE_CHARTS or bar_count >= _MAX_PAGE_BARS:
            break
        if row.turns:
            chart = charts[id(row)] = _build_chart(row.turns)
            bar_count += len(chart.tooltips)
    return charts


def _build_chart(turns: Sequence[CacheTurn]) -> Chart:
    turns_per_bar = ceil(len(turns) / _MAX_BARS)
    groups = list(batched(turns, turns_per_bar, strict=False))
    bars = list(map(_compute_mean_tokens, groups))
    max_tokens = max(map(sum, bars))
    bar_width = min(_MAX_BAR_WIDTH, _MAX_WIDTH // len(bars))
    fill_width = bar_width - (bar_width >= _MIN_WIDTH_FOR_GAP)
    paths: dict[str, str] = {}
    tooltips = []
    for index, (group, bar) in enumerate(zip(groups, bars, strict=True)):
        bottom, cumulative_tokens = float(HEIGHT), 0
        for series, tokens in zip(SERIES, bar, strict=True):
            cumulative_tokens += tokens
            top = round(HEIGHT * (1 - cumulative_tokens / max(max_tokens, 1)), 1)
            if top < bottom:
                rectangle = f"M{index * bar_width} {bottom:g}V{top:g}h{fill_width}V{bottom:g}z"
                paths[series] = paths.get(series, "") + rectangle
            bottom = top
        tooltips.append(_describe_bar(index * turns_per_bar + 1, group, bar))
    caption = f"max {max_tokens:,} tokens"
    if turns_per_bar > 1:
        caption += f"; each bar is the mean of {turns_per_bar:,} turns"
    return Chart(bar_width * len(bars), bar_width, paths, tooltips, caption)


def _compute_mean_tokens(turns: Sequence[CacheTurn]) -> list[int]:
    values = ((turn.read_tokens, turn.write_tokens, turn.uncached_tokens) for turn in turns)
    return [round(sum(series) / len(turns)) for series in zip(*values, strict=True)]


def _describe_bar(first_number: int, turns: Sequence[CacheTurn], bar: Sequence[int]) -> str:
    text = ", ".join(f"{tokens:,} {series}" for series, tokens in zip(SERIES, bar, strict=True))
    if len(turns) > 1:
        return f"Mean of turns {first_number:,} to {first_number + len(turns) - 1:,}: {text}"
    output_tokens = turns[0].output_tokens
    return f"Turn {first_number:,}: {text}" + ("" if output_tokens is None else f", {output_tokens:,} output")
