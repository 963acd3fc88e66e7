import json
import re

import pytest

from tokvcr.core.results import BaselineRow, CacheRow, CacheTurn, CountRow, Problem, Report
from tokvcr.reports import terminal
from tokvcr.reports.cache_chart import build_charts
from tokvcr.reports.cache_totals import describe_run_cost
from tokvcr.reports.files import read_report, render_report, write_report
from tokvcr.reports.findings import group_baselines
from tokvcr.reports.merging import combine_reports, merge_shards


def build_turn(read=0, write=0, uncached=0, output=None):
    return CacheTurn(read_tokens=read, write_tokens=write, uncached_tokens=uncached, output_tokens=output)


def build_row(test="t", usd=0.25):
    return CacheRow(test=test, turns=[build_turn(0, 1500, 100, 40), build_turn(1500, 0, 900, 60)], usd=usd)


def build_baseline(**fields):
    defaults = {"test": "t", "name": "", "change": "same", "before": 9, "after": 9}
    return BaselineRow(model="m", backend="direct", **defaults | fields)


def test_json_round_trip_sorts_rows_by_cost_and_preserves_turn_order(tmp_path):
    rows = [build_row("a", None), build_row("b", 0.1), build_row("c", 0.2)]
    write_report(Report(cache=rows), tmp_path / "report.json")
    assert read_report(tmp_path / "report.json").cache == rows[::-1]


def test_json_omits_empty_cache_list():
    assert "cache" not in json.loads(render_report(Report(), "json"))


def test_merged_shards_have_one_row_per_test():
    shards = [Report(cache=[build_row("a"), build_row("b")]), Report(cache=[build_row("b", 0.5)])]
    assert merge_shards(shards).cache == [build_row("b", 0.5), build_row("a")]


def test_combined_projects_prefix_test_ids():
    reports = {name: Report(cache=[build_row()]) for name in "ab"}
    assert [row.test for row in combine_reports(reports, {"a": "a/", "b": "b/"}).cache] == ["a/t", "b/t"]


def test_secret_in_test_id_is_redacted():
    secret = "sk-ant-api03-" + "aB3x" * 12
    for format in ("json", "md", "html"):
        assert secret not in render_report(Report(cache=[build_row(f"t[{secret}]")]), format)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([], ""),
        ([build_row(usd=1900.123)], "Whole run: $1,900.12 at API prices, 37.5% cache hit rate"),
        ([CacheRow(test="t", turns=[build_turn(uncached=5)])], ""),
        ([build_row(usd=None)], "Whole run: 37.5% cache hit rate"),
        ([build_row("a"), build_row("b")], "Whole run: $0.5000 at API prices, 37.5% cache hit rate"),
        (
            [CacheRow(test="t", turns=[build_turn(uncached=5)], usd=0.00002)],
            "Whole run: $0.00002 at API prices (input only)",
        ),
        (
            [build_row(), CacheRow(test="b", turns=[build_turn(uncached=2000)])],
            "Whole run: $0.2500 at API prices, 25.0% cache hit rate "
            "(no price for 1 test; output recorded for 2 of 3 turns)",
        ),
    ],
)
def test_run_cost_line(rows, expected):
    assert describe_run_cost(Report(cache=rows)) == expected


def test_default_terminal_summary_has_one_cache_line():
    lines = terminal.render(Report(cache=[build_row("a"), build_row("b")]))
    assert lines[1:] == [("Whole run: $0.5000 at API prices, 37.5% cache hit rate", "bold")]


def test_table_has_totals_and_labels_estimates():
    estimate = CountRow(test="a", key="", tokens=1, model="m", backend="direct", source="estimate")
    report = Report(counts=[estimate], cache=[build_row("a"), build_row("b")])
    lines = [" ".join(line.split()) for line, _ in terminal.render(report, verbose=True)]
    index = lines.index("Cost Hit rate Turns Cached Written Uncached Output Test")
    assert lines[index + 1 : index + 4] == [
        "$0.2500 37.5% 2 1,500 1,500 1,000 100 a [estimate]",
        "$0.2500 37.5% 2 1,500 1,500 1,000 100 b",
        "$0.5000 37.5% 4 3,000 3,000 2,000 200 Total of 2 tests [estimate]",
    ]
    assert lines[-1].endswith("(estimated for 1 test)")
    markdown = render_report(report, "md")
    assert r"| `b` | \$0.2500 | 37.5% | 2 | 1,500 | 1,500 | 1,000 | 100 |" in markdown
    assert r"- Whole run: \$0.5000" in markdown


def test_chart_stacks_series_in_proportion():
    row = CacheRow(test="t", turns=[build_turn(0, 280, 0, 7), build_turn(280, 140, 140)])
    [chart] = build_charts([row]).values()
    assert chart.paths == {
        "cached": "M20 56V28h19V56z",
        "written": "M0 56V28h19V56zM20 28V14h19V28z",
        "uncached": "M20 14V0h19V14z",
    }
    assert chart.tooltips == [
        "Turn 1: 0 cached, 280 written, 0 uncached, 7 output",
        "Turn 2: 280 cached, 140 written, 140 uncached",
    ]


def test_chart_averages_turns_above_bar_limit():
    row = CacheRow(test="t", turns=[build_turn(2 * index) for index in range(201)])
    [chart] = build_charts([row]).values()
    assert chart.tooltips[0] == "Mean of turns 1 to 2: 1 cached, 0 written, 0 uncached"
    assert chart.tooltips[100:] == ["Turn 201: 400 cached, 0 written, 0 uncached"]


@pytest.mark.parametrize(("test_count", "turn_count", "chart_count"), [(600, 2, 500), (40, 200, 25)])
def test_page_limits_chart_count(test_count, turn_count, chart_count):
    turns = [build_turn(100 * index, 100, 10) for index in range(turn_count)]
    rows = [CacheRow(test=f"t{index}", turns=turns) for index in range(test_count)]
    page = render_report(Report(cache=rows), "html")
    assert page.count('<figure class="chart">') == chart_count
    assert f"Only the {chart_count} most expensive" in page
    assert len(page) < 1_200_000


def test_page_escapes_test_id_and_accepts_rows_without_tokens():
    rows = [CacheRow(test="<img>", turns=[build_turn()]), CacheRow(test="empty", turns=[])]
    page = render_report(Report(cache=rows), "html")
    assert re.findall(r'<span class="test">(.*?)<wbr>', page) == ["&lt;img&gt;", "empty", "Total of 2 tests"]


def test_cache_loss_is_separate_from_growth_with_same_edit():
    fields = {"failed": True, "diff": ["@ system", "- a", "+ b"]}
    rows = [
        build_baseline(cause="cache", source="estimate", **fields),
        build_baseline(test="u", change="grown", after=12, cause="prompt", **fields),
    ]
    report = Report(baselines=rows)
    _, cache_loss = group_baselines(report)
    assert (cache_loss.title, cache_loss.details) == ("1 baseline lost prompt cache reads", [])
    assert terminal.render(report)[0][0] == "Failed: 1 baseline grew, 1 baseline lost prompt cache reads"


def test_page_lists_failures_before_other_findings():
    report = Report(
        baselines=[build_baseline(change="new", before=None)],
        problems=[Problem(test="u", kind="miss", message="No fixture")],
    )
    assert re.findall("<h2>(.*)</h2>", render_report(report, "html")) == ["No fixture", "1 baseline is new"]


@pytest.mark.parametrize(
    ("prices", "expected"),
    [((0.001, 175.974), "+$0.001 to +$175.97 "), ((3.0, 3.003), "+$3.000 to +$3.003 ")],
)
def test_price_range_has_only_significant_decimals(prices, expected):
    rows = [build_baseline(change="new", before=None, usd_per_thousand_after=price) for price in prices]
    assert group_baselines(Report(baselines=rows))[0].details[1].startswith(expected)


def test_cache_losses_without_edit_are_grouped_by_reason():
    diffs = [[" model changed", " $1"], [" model changed", " $2"], [" no breakpoint", " $1"]]
    report = Report(baselines=[build_baseline(cause="cache", diff=diff) for diff in diffs])
    assert [len(finding.table.records) for finding in group_baselines(report)] == [2, 1]
