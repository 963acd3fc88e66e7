import json
import random
import shlex

import pytest

from tests.unit.test_reports import (
    build_baseline,
    build_count,
    build_drift,
    build_upgrade,
    parse_markdown,
    render_lines,
    render_text,
)
from tokvcr.core.results import Problem, Report, RunCoverage
from tokvcr.reports.findings import group_baselines, group_problems
from tokvcr.reports.merging import combine_reports, merge_shards
from tokvcr.reports.summary import decide_verdict
from tokvcr.text.diff import find_changes, format_diff
from tokvcr.text.edits import identify_edit

WORDS = ["Be", "brief.", "Always", "cite", "the", "source,", "then", "stop.", "naïve", "42"]
SHORT_EDIT = "Be kind to the customer."
LONG_EDIT = " ".join(f"Always follow rule {number}." for number in range(40))


def build_diff(old, new):
    return format_diff(list(find_changes(old, new)), 20)


def build_random_diff(generator, sentence):
    before, after = (" ".join(generator.choices(WORDS, k=generator.randrange(1, 40))) for _ in range(2))
    block = {"type": "text", "text": before}
    return build_diff(
        *generator.choice(
            [
                ({"system": f"{before} {after}"}, {"system": f"{before} {sentence} {after}"}),
                ({"system": before}, {"system": f"{before} {sentence} "}),
                ({"system": after}, {"system": f"{sentence} {after}"}),
                ({"system": f"{before}\n{after}"}, {"system": f"{before}\n\n{sentence}\n{after}"}),
                ({}, {"system": sentence}),
                ({"system": [block]}, {"system": [block, {"type": "text", "text": sentence}]}),
                ({"a": before, "b": after}, {"a": f"{before} {sentence}", "b": f"{after} {sentence}"}),
            ]
        )
    )


def build_grown_report(size, **fields):
    rows = [
        build_baseline(
            f"a.py::test_{number}",
            before=100 + number,
            after=106 + number,
            cause="prompt",
            failed=True,
            diff=[f"@ system, line {number}", f"+ {SHORT_EDIT}"],
            usd_per_thousand_before=0.30,
            usd_per_thousand_after=0.32,
            **fields,
        )
        for number in range(size)
    ]
    return Report(baselines=rows, usage=RunCoverage(collected=[row.test for row in rows]))


def test_one_edit_is_one_finding_in_any_field_and_context():
    generator = random.Random(0)
    edits = [
        SHORT_EDIT,
        "Be rude to the customer.",
        LONG_EDIT,
        LONG_EDIT.replace("rule 20", "hint 20"),
        "请保持礼貌",
    ]
    rows = [
        build_baseline(f"{index}::{number}", diff=build_random_diff(generator, edit))
        for index, edit in enumerate(edits)
        for number in range(100)
    ]
    for row in rows:
        row.name = generator.choice(["", "total", "largest"])
    findings = group_baselines(Report(baselines=rows))
    assert [{row.test[0] for row in finding.table.records} for finding in findings] == [
        {key} for key in "01234"
    ]


def test_different_edits_have_different_ids():
    edits = [
        ("a b", "a b c"),
        ("a b c", "a b"),
        ("a b", "b a"),
        ("a b", "a, b"),
        ("a b", "a  b"),
        ("a x", "a c"),
    ]
    assert len({identify_edit(build_diff(*edit)) for edit in edits} - {""}) == len(edits)


@pytest.mark.parametrize("format", ["terminal", "md", "html"])
def test_finding_has_words_cost_and_command_before_the_tests(format):
    text = render_text(build_grown_report(300), format).replace("\\$", "$")
    parts = [
        "Failed: 300 baselines grew",
        "300 baselines grew: the prompt changed",
        f"+ {SHORT_EDIT}",
        "+6 tokens each (+1.5% to +6.0%), +1,800 in total",
        "+$0.02 per 1,000 calls of each, +$6.00 in total",
        "pytest --tokvcr-accept",
        "300 affected tests",
        "test_299",
    ]
    indexes = [text.index(part) for part in parts]
    assert indexes == sorted(indexes)
    assert text.count("the prompt changed") == 1


def test_json_has_verdict_and_findings():
    data = json.loads(render_text(build_grown_report(2), "json"))
    assert data["verdict"] == "Failed: 2 baselines grew"
    assert data["findings"] == [
        {
            "title": "2 baselines grew: the prompt changed",
            "failed": True,
            "diff": ["@ system, line 0", f"+ {SHORT_EDIT}"],
            "details": [
                "+6 tokens each (+5.9% to +6.0%), +12 in total",
                "+$0.02 per 1,000 calls of each, +$0.04 in total",
            ],
            "command": "pytest --tokvcr-accept a.py::test_0 a.py::test_1",
            "tests": ["a.py::test_0", "a.py::test_1"],
        }
    ]


def test_baselines_of_one_test_are_not_summed():
    report = build_grown_report(2, source="estimate")
    report.baselines[1].test, report.baselines[1].usd_per_thousand_after = report.baselines[0].test, None
    assert group_baselines(report)[0].details == [
        "+6 tokens each (+5.9% to +6.0%), estimated",
        "+$0.02 per 1,000 calls (no price for 1)",
    ]


@pytest.mark.parametrize(
    ("test", "is_collected", "is_selectable"),
    [
        ("a.py::t[it's $HOME]", True, True),
        ("a.py::t[⟦redacted⟧]", True, False),
        ("conftest.py::f", False, False),
    ],
)
def test_command_names_only_selectable_tests(test, is_collected, is_selectable):
    rows = [build_baseline(test, failed=True), build_baseline("passing", "shrunk")]
    failed, passed = group_baselines(
        Report(baselines=rows, usage=RunCoverage(collected=[test] * is_collected))
    )
    assert shlex.split(failed.command) == ["pytest", "--tokvcr-accept", *[test] * is_selectable]
    assert passed.command == ""


def test_accepting_many_baselines_keeps_the_summary_short():
    report = Report(
        counts=[build_count(f"t{number}", source="usage") for number in range(1000)],
        baselines=[build_baseline(f"t{number}", "new", None, saved=True) for number in range(1000)],
    )
    assert render_lines(report)[0] == "Changed: 1,000 baselines are new"
    assert len(render_lines(report)) <= 16
    assert len(render_text(report, "md")) < 5000


def test_problems_are_grouped_by_edit_or_by_first_line():
    generator = random.Random(0)
    problems = [Problem(test=f"e{n}", kind="failure", message=f"HTTP 401.\nAt line {n}") for n in range(3)]
    for number in range(50):
        diff = build_random_diff(generator, LONG_EDIT if number < 40 else SHORT_EDIT)
        message = "\n  ".join([f"No fixture.\nNearest fixture: {number}", *diff])
        problems.append(Problem(test=f"m{number}", kind="miss", message=message))
    assert [
        (item.title, item.table.title, item.command) for item in group_problems(Report(problems=problems))
    ] == [
        ("No fixture.", "40 affected tests", "FORCE_VCR=1 pytest"),
        ("No fixture.", "10 affected tests", "FORCE_VCR=1 pytest"),
        ("HTTP 401.", "3 affected tests", ""),
    ]


def test_markdown_diff_cannot_close_its_code_block():
    diff = ["+ a", "```", "````", "</details> @octocat"]
    tokens = parse_markdown(render_text(Report(baselines=[build_baseline(diff=diff)]), "md"))
    assert [token.content.splitlines() for token in tokens if token.type == "fence"] == [diff]


def test_markdown_of_many_large_findings_fits_a_comment():
    diffs = [[f"+ {number} {'😀' * 900}"] * 30 for number in range(40)]
    report = Report(
        baselines=[build_baseline(f"t{n}", diff=diffs[n % 40]) for n in range(120)],
        problems=[Problem(test="", kind="failure", message="\n".join(diff)) for diff in diffs],
    )
    text = render_text(report, "md")
    assert len(text.encode()) < 65_536
    assert text.count("more findings omitted") == 2


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        (Report(baselines=[build_baseline(saved=True)]), "Changed: 1 baseline grew"),
        (
            Report(baselines=[build_baseline(change="same", failed=True)]),
            "Failed: 1 baseline needs accepting",
        ),
        (Report(counts=[build_count(budget=99)]), "Failed: 1 request is over budget"),
        (Report(drifts=[build_drift()]), "Failed: 1 fixture drifted"),
        (Report(upgrades=[build_upgrade(failed=True)]), "Failed: 1 request fails the upgrade"),
        (Report(problems=[Problem(test="", kind="failure", message="")]), "Failed: 1 error occurred"),
        (Report(counts=[build_count()], failed=True), "Failed: see the notes"),
        (Report(untracked={"a mock": 1}), "Nothing was counted"),
    ],
)
def test_verdict(report, expected):
    assert decide_verdict(report).text == expected


def test_merging_keeps_untracked_requests_and_failure():
    reports = {"a": Report(untracked={"x": 1, "y": 2}), "b": Report(untracked={"x": 3}, failed=True)}
    for merged in (merge_shards(reports.values()), combine_reports(reports, {"a": "", "b": ""})):
        data = json.loads(render_text(merged, "json"))
        assert (data["untracked"], data["failed"]) == ({"x": 4, "y": 2}, True)
