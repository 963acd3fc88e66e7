"""`@pytest.mark.tokvcr` on a test, a class and a module."""

from tests.e2e.helpers import JUNIT, read_baseline_tokens, read_failures, seed_sizes


def test_within_applies_to_each_count_and_the_nearest_marker_wins(project):
    seed_sizes(project, 50, 100, 101, 200)
    project.write(
        "test_it.py",
        """
        import unittest
        import pytest
        from app import count_sized

        pytestmark = pytest.mark.tokvcr(within=100)

        def test_each(): count_sized(100), count_sized(100), count_sized(50)
        def test_over(): count_sized(101), count_sized(50)
        def test_no_count(): pass

        @pytest.mark.tokvcr(baseline="yes")
        def test_invalid_argument(): pass

        @pytest.mark.tokvcr(within=None)
        def test_overridden(): count_sized(200)

        @pytest.mark.tokvcr(within=100)
        def test_own_marker_no_count(): pass

        @pytest.mark.tokvcr(within="0.2k")
        class TestClass:
            def test_class(self): count_sized(200)

            @pytest.mark.tokvcr(within=50)
            def test_method(self): count_sized(100)

            @pytest.mark.tokvcr(errors=True)
            def test_other_argument(self): count_sized(200)

        class Cases(unittest.TestCase):
            def test_case(self): count_sized(101)

        @pytest.fixture
        def own(): count_sized(101)
        def test_own_fixture(own): pass

        @pytest.fixture(scope="module")
        def shared(): count_sized(200)
        def test_shared_fixture(shared, tokens): assert tokens.calls == []
        """,
    )
    project.replay(JUNIT, "--strict-markers")
    failures = {name: text.splitlines()[0] for name, text in read_failures(project).items() if text}
    over = "101 tokens is 1 over the budget of 100."
    assert failures == {
        **dict.fromkeys(("test_over", "test_case", "test_own_fixture"), over),
        "test_invalid_argument": "@pytest.mark.tokvcr: baseline must be True or False, not 'yes'.",
        "test_method": "100 tokens is 50 over the budget of 50.",
        "test_own_marker_no_count": "@pytest.mark.tokvcr has nothing to check: the test made no count.",
    }


def test_baseline_checks_the_largest_count_and_the_total(project):
    seed_sizes(project, 10, 50, 100, 140)
    project.write(
        "test_it.py",
        """
        import pytest
        from app import count_sized

        pytestmark = pytest.mark.tokvcr(baseline=True)
        CHANGED = False

        def test_more_calls(): count_sized(100), count_sized(50), CHANGED and count_sized(50)
        def test_larger(): list(map(count_sized, (140, 10) if CHANGED else (100, 50)))
        def test_stops_counting(): CHANGED or count_sized(50)
        def test_never_counts(): pass

        def test_subtest_fails(subtests):
            count_sized(50)
            with subtests.test():
                assert not CHANGED
                count_sized(100)

        @pytest.mark.tokvcr(baseline=False)
        class TestExempt:
            def test_exempt(self): count_sized(50)
        """,
    )
    assert project.record().ret == 0
    before = read_baseline_tokens(project)
    assert before == {
        **{f"test_{name} largest": 100 for name in ("subtest_fails", "larger", "more_calls")},
        **{f"test_{name} total": 150 for name in ("subtest_fails", "larger", "more_calls")},
        "test_stops_counting largest": 50,
        "test_stops_counting total": 50,
    }
    project.edit("test_it.py", "CHANGED = False", "CHANGED = True")
    project.record(JUNIT)
    failures = read_failures(project)
    assert failures["test_more_calls"].startswith("Tokens grew for total: 150 -> 200")
    assert failures["test_larger"].startswith("Tokens grew for largest: 100 -> 140")
    assert "nothing to check" in failures["test_stops_counting"]
    assert failures["test_never_counts"] == ""
    assert read_baseline_tokens(project) == before


def test_shared_fixture_uses_the_marker_of_its_own_scope(project, service):
    project.write(
        "test_it.py",
        """
        import anthropic, pytest

        def count_with_sdk(text):
            messages = [{"role": "user", "content": text}]
            return anthropic.Anthropic().messages.count_tokens(model="claude-sonnet-4-6", messages=messages)

        @pytest.fixture(scope="session")
        def session_fixture():
            count_with_sdk("recorded")
            yield
            count_with_sdk("recorded at the end")

        @pytest.mark.tokvcr(enabled=False)
        class TestLive:
            @pytest.fixture(scope="class")
            def own(self): count_with_sdk("not recorded in the class")

            def test_it(self, session_fixture, own): count_with_sdk("not recorded")
        """,
    )
    project.record().assert_outcomes(passed=1)
    assert len(service.counts) == 4
    texts = sorted(fixture["request"]["messages"][0]["content"] for fixture in project.read_fixtures())
    assert texts == ["recorded", "recorded at the end"]
