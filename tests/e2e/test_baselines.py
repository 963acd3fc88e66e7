"""Recording adds and lowers baselines. Only accepting raises one."""

import json

from tests.e2e.helpers import (
    JUNIT,
    NEWER_MODEL,
    parse_summary,
    read_baseline_tokens,
    read_failures,
    seed_sizes,
)


def test_growth_fails_until_it_is_accepted(project):
    project.write(
        "test_it.py", "from app import count_sized\ndef test_it(): count_sized(100).assert_baseline()"
    )
    assert parse_summary(project.record())[-2:] == [
        "Requests: 1 exact (1 recorded, 1 from a custom endpoint)",
        "Baselines: 1 new",
    ]
    recorded = project.read_files()
    assert parse_summary(project.record()) == [
        "Passed: no baseline grew",
        "Requests: 1 exact (1 replayed, 1 from a custom endpoint)",
        "Baselines: 1 unchanged",
    ]
    assert project.read_files() == recorded

    project.edit("test_it.py", "100", "125")
    for run in (project.record, project.replay):
        result = run(JUNIT)
        failure = read_failures(project)["test_it"]
        assert "100 -> 125 (+25, +25" in failure
        assert "Cause: the prompt changed." in failure
        assert "To accept it: pytest --tokvcr-accept test_it.py::test_it" in failure
        assert "1 grown" in parse_summary(result)[-1]
        assert project.read_files().items() > recorded.items()

    assert project.replay("--tokvcr-accept").ret == 0
    assert read_baseline_tokens(project) == {"test_it": 125}
    assert project.replay().ret == 0


def test_accept_updates_only_the_selected_tests(project):
    seed_sizes(project, 100, 120)
    project.write(
        "test_it.py",
        """
        from app import count_sized
        SIZE = 100
        def test_b(): count_sized(SIZE).assert_baseline("z").assert_baseline("é")
        def test_a(): count_sized(SIZE).assert_baseline()
        """,
    )
    project.record()
    project.edit("test_it.py", "100", "120")
    project.replay("--tokvcr-accept", "-k", "test_b")
    assert list(read_baseline_tokens(project).items()) == [
        ("test_a", 100),
        ("test_b z", 120),
        ("test_b é", 120),
    ]

    records = [json.loads(content) for content in project.read_files("fixtures/token-tests").values()]
    entries = [entry for record in records for entry in record["baselines"]]
    assert (len(records), entries) == (2, project.read_baselines())
    assert all(f"token-count-{entry['keys'][0]}.json" in project.read_files() for entry in entries)


def test_masked_values_neither_hide_growth_nor_rewrite_a_baseline(project):
    project.write(
        "test_it.py",
        """
        from app import count_text
        ID, SUFFIX = "aaaaaaaa-aaaa-4aaa-aaaa-aaaaaaaaaaaa", ""
        def test_unchanged(): count_text(f"Hello {ID}").assert_baseline()
        def test_grown(): count_text(f"Howdy {ID}{SUFFIX}").assert_baseline()
        """,
    )
    project.record()
    before = project.read_baselines()
    project.edit("test_it.py", 'aaaaaaaaaaaa", ""', 'a1a1aaaaaaaa", " more"')
    project.record(JUNIT, "--tokvcr-refresh")
    failures = read_failures(project)
    assert failures["test_unchanged"] == ""
    assert "(+1, " in failures["test_grown"]
    assert project.record("--tokvcr-refresh", "--tokvcr-accept", "-k", "unchanged").ret == 0
    assert project.read_baselines() == before


def test_invalid_baseline_call_fails_with_a_remedy(project):
    seed_sizes(project, 100, 120)
    project.write(
        "test_it.py",
        """
        import pytest, tokvcr
        from app import count_sized

        def test_twice(): count_sized(100).assert_baseline().assert_baseline()
        def test_same_name(): count_sized(100).assert_baseline("a").assert_baseline("a")
        def test_tolerance_as_name(): count_sized(100).assert_baseline(5)
        def test_estimate():
            messages = [{"role": "user", "content": "Hi"}]
            tokvcr.estimate(model="claude-sonnet-4-6", messages=messages).assert_baseline()

        @pytest.fixture(scope="module", params=[120, 100])
        def test_data(request): count_sized(request.param).assert_baseline()
        def test_shared(test_data): pass
        """,
    )
    project.record(JUNIT)
    failures = read_failures(project)
    assert "has checked an unnamed baseline already" in failures["test_twice"]
    assert "has checked a baseline named 'a' already" in failures["test_same_name"]
    assert "Pass a tolerance as tolerance=" in failures["test_tolerance_as_name"]
    assert "takes only exact counts" in failures["test_estimate"]
    assert "test_it.py::<test_data> has checked an unnamed baseline already" in failures["test_shared[100]"]
    assert read_baseline_tokens(project) == {"<test_data>": 120}


def test_shared_fixture_owns_its_baseline(project):
    seed_sizes(project, 100, 120)
    project.write(
        "test_it.py",
        """
        import pytest
        from app import count_sized

        @pytest.fixture(scope="module")
        def prompt(): count_sized(100).assert_baseline()
        def test_a(prompt): pass
        def test_b(prompt): pass
        """,
    )
    project.record()
    project.edit("test_it.py", "100", "120")
    result = project.replay("-k", "test_b")
    result.stdout.fnmatch_lines(["*100 -> 120*", "*To accept it: pytest --tokvcr-accept test_it.py::test_b"])


def test_ids_do_not_depend_on_where_or_how_pytest_runs(project):
    seed_sizes(project, 100)
    project.write(
        "tests/test_it.py",
        """
        import pytest
        from app import count_sized

        @pytest.mark.xdist_group("one")
        @pytest.mark.parametrize("to", ["a@b::c"])
        def test_it(to): count_sized(100).assert_baseline()
        """,
    )
    project.record("-p", "xdist", "-n", "1", "--dist=loadgroup")
    assert [entry["test"] for entry in project.read_baselines()] == ["tests/test_it.py::test_it[a@b::c]"]
    project.replay("--rootdir=tests", "tests").assert_outcomes(passed=1)


def test_replay_neither_adds_nor_lowers_a_baseline(project):
    seed_sizes(project, 100, 80)
    project.write(
        "test_it.py", "from app import count_sized\ndef test_it(): count_sized(100).assert_baseline()"
    )
    result = project.replay()
    result.stdout.fnmatch_lines(
        ["*No baseline for test_it.py::test_it (100 tokens).", "*FORCE_VCR=1 pytest *"]
    )
    assert (result.ret, read_baseline_tokens(project)) == (1, {})
    project.record()
    project.edit("test_it.py", "100", "80")
    result = project.replay()
    assert (result.ret, parse_summary(result)[-1]) == (0, "Baselines: 1 shrunk")
    assert read_baseline_tokens(project) == {"test_it": 100}


def test_failure_names_its_cause_and_tolerance(project, service):
    project.write_settings(tolerance="2%")
    project.write(
        "test_it.py",
        """
        from app import count_sized
        SIZE, MODEL = 100, "claude-sonnet-4-6"
        def test_tolerated(): count_sized(SIZE).assert_baseline()
        def test_prompt(): count_sized(SIZE).assert_baseline(tolerance="1%")
        def test_model(): count_sized(100, "two", model=MODEL).assert_baseline()
        def test_provider(): count_sized(100, "three").assert_baseline()
        """,
    )
    project.record()
    project.edit("test_it.py", '100, "claude-sonnet-4-6"', f'102, "{NEWER_MODEL}"')
    project.record(JUNIT)
    failures = read_failures(project)
    assert failures["test_tolerated"] == ""
    assert "exceeds the tolerance of 1%" in failures["test_prompt"]
    assert f"Cause: the model changed, from claude-sonnet-4-6 to {NEWER_MODEL}." in failures["test_model"]

    service.drift = 3
    project.record("-k", "provider", "--tokvcr-refresh", JUNIT)
    assert (
        "Cause: the provider counts the same request differently." in read_failures(project)["test_provider"]
    )
    assert set(read_baseline_tokens(project).values()) == {100}
