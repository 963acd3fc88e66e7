import os
import shutil

import pytest
from msgspec.structs import replace

from tests.unit.test_reports import build_report_with_text
from tokvcr.core.results import (
    BaselineRow,
    CacheRow,
    CacheTurn,
    CountRow,
    DriftRow,
    Problem,
    Report,
    UpgradeRow,
)
from tokvcr.reports.files import write_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    assert CHROMIUM, "CI must have chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def open_report(browser, tmp_path):
    """Open a report. Fail on a script error, a Content Security Policy violation or another request."""
    path = tmp_path / "report.html"
    pages, errors, requests = [], [], set()

    def open_page(report, **options):
        write_report(report, path)
        page = browser.new_page(**options)
        pages.append(page)
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.add(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert errors == []
    assert requests == {path.as_uri()}


def build_report():
    return Report(
        counts=[
            CountRow(
                test="over",
                key="a",
                tokens=1200,
                model="old",
                backend="direct",
                budget=1000,
                breakdown={"system": 900, "tools": 300},
            ),
            CountRow(
                test="within", key="b", tokens=900, model="old", backend="direct", budget=1800, window=9000
            ),
            CountRow(test="estimated", key="", tokens=80, model="old", backend="direct", source="estimate"),
        ],
        baselines=[
            BaselineRow(
                test="over",
                name="",
                change="grown",
                before=600,
                after=1200,
                model="old",
                backend="direct",
                keys=["a"],
                failed=True,
                diff=["-a", "+b"],
            )
        ],
        upgrades=[
            UpgradeRow(
                test="within",
                key="b",
                backend="direct",
                model_before="old",
                model_after="new",
                before=900,
                after=1350,
            )
        ],
        drifts=[DriftRow(test="within", key="b", model="old", backend="direct", before=890, after=900)],
        problems=[Problem(test="missing", kind="miss", message="No fixture.\nNearest: abc")],
    )


def build_large_report(size):
    return Report(
        counts=[
            CountRow(test=f"test_{n}", key=str(n), tokens=n + 1, model="old", backend="direct")
            for n in range(size)
        ]
    )


def find_section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


def get_visible_tests(scope):
    return scope.locator("[data-item]:not([hidden]) .test").all_text_contents()


def get_bar_lengths(scope):
    return scope.locator("td .bar").evaluate_all(
        "bars => bars.flatMap(bar => [...bar.querySelectorAll('rect')]"
        ".map(rect => Math.round(100 * rect.getBBox().width / bar.clientWidth)))"
    )


def test_bars_are_drawn_to_scale(open_report):
    page = open_report(build_report())
    assert get_bar_lengths(find_section(page, "Requests")) == [100, 50, 10]
    assert get_bar_lengths(find_section(page, "1 baseline grew")) == [50, 100]
    assert get_bar_lengths(find_section(page, "Upgrade")) == [50, 75]
    assert find_section(page, "Upgrade").locator(".bar line").get_attribute("x1") == "100.0%"


def test_request_row_has_tags_from_other_tables(open_report):
    tags = find_section(open_report(build_report()), "Requests").locator(".tag").all_text_contents()
    assert tags == ["baseline grown", "+50.0% on new", "drifted", "estimate"]


def test_details_open_from_the_keyboard(open_report):
    page = open_report(build_report())
    assert page.locator(".finding > .diff .added").inner_text() == "+b"
    for summary, detail in (("Breakdown", "tools"), ("Message", "Nearest: abc")):
        assert not page.get_by_text(detail).is_visible()
        page.get_by_text(summary).press("Enter")
        assert page.get_by_text(detail).is_visible()


def test_sorting_is_by_value_with_blanks_last(open_report):
    requests = find_section(open_report(build_report()), "Requests")
    orders = []
    for column in ("Tokens", "Tokens", "Budget", "Budget", "Test"):
        requests.get_by_role("button", name=column).press("Enter")
        orders.append(" ".join(get_visible_tests(requests)))
    assert orders == [
        "over within estimated",
        "estimated within over",
        "over within estimated",
        "within over estimated",
        "estimated over within",
    ]
    assert requests.locator("[aria-sort=ascending]").text_content() == "Test"


def test_filtering(open_report):
    page = open_report(build_report())
    page.keyboard.type("/ESTIMATE old")
    assert get_visible_tests(page) == ["estimated"]
    assert page.locator("output").inner_text() == "1 matching"
    assert page.locator("h2:visible").count() == 1
    page.get_by_label("Filter").fill("")
    page.get_by_label("Failures only").check()
    assert get_visible_tests(page) == ["over", "missing", "within", "over"]


def test_sorting_and_filtering_include_hidden_rows(open_report):
    page = open_report(build_large_report(2000))
    assert len(get_visible_tests(page)) == 20
    page.get_by_role("button", name="Show 500 more (1,980 hidden)").press("Enter")
    assert len(get_visible_tests(page)) == 520
    assert page.locator(":focus .test").text_content() == "test_1979"
    page.locator("thead button").first.click()
    assert get_visible_tests(page)[:3] == ["test_0", "test_1", "test_2"]
    page.get_by_label("Filter").fill("test_1234")
    assert get_visible_tests(page) == ["test_1234"]
    assert not page.locator(".show-more").is_visible()


def test_affected_tests_are_collapsed_until_opened_or_filtered(open_report):
    fields = {"name": "", "change": "grown", "before": 5, "after": 8, "model": "old", "backend": "direct"}
    rows = [
        BaselineRow(test=f"test_{n}", diff=[f"@ system, line {n}", "+ Be kind."], **fields)
        for n in range(300)
    ]
    page = open_report(Report(baselines=rows))
    assert page.locator("h2").all_text_contents() == ["300 baselines grew"]
    assert page.locator("tbody tr:visible").count() == 0
    page.get_by_text("300 affected tests").press("Enter")
    assert page.locator("tbody tr:visible").count() == 20
    page.get_by_text("300 affected tests").press("Enter")
    page.get_by_label("Filter").fill("test_299")
    assert page.locator(".test:visible").all_text_contents() == ["test_299"]


def test_without_scripts_every_row_shows(open_report):
    assert (
        open_report(build_large_report(30), java_script_enabled=False).locator("tbody tr:visible").count()
        == 30
    )


def test_background_follows_color_scheme(open_report):
    def get_brightness(scheme):
        color = open_report(build_report(), color_scheme=scheme).evaluate(
            "getComputedStyle(document.body).background"
        )
        return int(color.removeprefix("rgb(").partition(",")[0])

    assert get_brightness("dark") < 50 < 200 < get_brightness("light")


def test_user_text_is_escaped_and_does_not_overflow(open_report):
    text = "</script></style><img src=x onerror=alert(1)>\"'&amp;{{ 7*7 }}\u202e" + "x" * 2000
    report = build_report_with_text(text)
    report.baselines[0] = replace(report.baselines[0], failed=True)
    report.problems[1] = replace(report.problems[1], message=f"{text}\n{text}")
    page = open_report(report, viewport={"width": 400, "height": 800})
    assert page.locator("img").count() == 0
    assert get_visible_tests(find_section(page, "Requests")) == [text.replace("\u202e", "\\u202e")]
    assert "\u202e" not in page.content()
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_empty_report_has_message(open_report):
    assert "Nothing was counted." in open_report(Report()).inner_text("header")


def test_cache_chart_fits_narrow_viewport_and_sorts_with_its_row(open_report):
    turn = CacheTurn(read_tokens=50, write_tokens=30, uncached_tokens=20)
    rows = [CacheRow(test="long", turns=[turn] * 200, usd=1), CacheRow(test="short", turns=[turn], usd=2)]
    page = open_report(Report(cache=rows), viewport={"width": 360, "height": 800})
    page.get_by_role("button", name="Turns").click()
    chart = page.locator(".chart svg").first
    assert chart.locator("rect").count() == 200
    assert chart.bounding_box()["width"] == 280
    assert (
        len(set(chart.locator("path").evaluate_all("paths => paths.map(p => getComputedStyle(p).fill)"))) == 3
    )
