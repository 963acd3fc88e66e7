"""Invalid options, corrupt files, reports and non-default pytest invocations."""

import json
import os

import pytest

from tests.e2e.helpers import (
    JUNIT,
    TWO_WORKERS,
    parse_summary,
    read_baseline_tokens,
    read_failures,
    seed_sizes,
    seed_texts,
)

BASELINE_TEST = "from app import count_sized\ndef test_it(): count_sized(100).assert_baseline()"


@pytest.mark.parametrize(
    ("force_vcr", "arguments", "message"),
    [
        ("2", [], "FORCE_VCR='2' is neither on"),
        ("0", ["--tokvcr-refresh"], "needs FORCE_VCR=1"),
        ("", ["--tokvcr-report=tokens.txt"], "must end in .md, .json or .html"),
        ("", ["--tokvcr-max-growth=10%"], "needs --tokvcr-upgrade"),
        ("", ["--tokvcr-upgrade=a=b=c"], "takes NEW or OLD=NEW"),
        ("", ["--tokvcr-upgrade=b", "--tokvcr-max-growth=lots"], "--tokvcr-max-growth: "),
    ],
)
def test_usage_errors(project, force_vcr, arguments, message):
    result = project.run(*arguments, env={"FORCE_VCR": force_vcr})
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert message in str(result.stderr)
    assert "Traceback" not in str(result.stderr)


def test_unknown_setting_is_a_usage_error(project):
    project.write_settings(tolerence="2%")
    result = project.run()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "Did you mean 'tolerance'?" in str(result.stderr)


def test_only_a_true_force_vcr_value_records(project):
    seed_sizes(project, 100)
    project.write("test_it.py", BASELINE_TEST)
    assert project.replay(env={"FORCE_VCR": "Off"}).ret == 1
    assert read_baseline_tokens(project) == {}
    assert project.replay(env={"FORCE_VCR": "YES"}).ret == 0
    assert read_baseline_tokens(project) == {"test_it": 100}


CORRUPTIONS = {
    "truncated": (lambda data: data[:60], "it is invalid"),
    "empty": (lambda data: b"", "it is empty"),
    "conflict": (
        lambda data: b"<<<<<<< HEAD\n%b=======\n%b>>>>>>> other\n" % (data, data),
        "a merge conflict",
    ),
    "newer": (lambda data: data.replace(b'"version": 2', b'"version": 9'), "Upgrade tokvcr"),
    "edited": (lambda data: data.replace(b'"input_tokens": ', b'"input_tokens": 1'), "checksum is wrong"),
}


def test_corrupt_fixture_is_reported_and_never_replayed_or_overwritten(project):
    file_names = {}
    transforms = {name: transform for name, (transform, _) in CORRUPTIONS.items()}
    transforms["crlf"] = lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")
    for name, transform in transforms.items():
        previous_files = project.read_files()
        seed_texts(project, name)
        (file_names[name],) = project.read_files().keys() - previous_files.keys()
        project.write(f"fixtures/{file_names[name]}", transform(project.read_files()[file_names[name]]))
    project.write(
        "test_it.py",
        f"""
        import pytest
        from app import count_or_zero

        @pytest.mark.parametrize("name", {list(transforms)})
        def test_it(name):
            assert count_or_zero(name) in (0, 8)
        """,
    )
    previous_files = project.read_files()
    for run in (project.replay, project.record):
        run(JUNIT).assert_outcomes(passed=1, failed=len(CORRUPTIONS))
        failures = read_failures(project)
        for name, (_, cause) in CORRUPTIONS.items():
            assert cause in failures[f"test_it[{name}]"]
            assert file_names[name] in failures[f"test_it[{name}]"]
        assert project.read_files().items() >= previous_files.items()


def test_corrupt_baseline_file_is_reported_and_accept_does_not_overwrite_it(project):
    seed_sizes(project, 100)
    project.write(
        "test_it.py",
        """
        import pytest
        from app import count_sized

        def test_asserted(): count_sized(100).assert_baseline()

        @pytest.mark.tokvcr(baseline=True)
        def test_marked(): count_sized(100)
        """,
    )
    project.replay("--tokvcr-accept")
    name = f"fixtures/token-tests/{min(project.read_files('fixtures/token-tests'))}"
    original = (project.path / name).read_bytes()
    entry = json.dumps(project.read_baselines()[0]).encode()
    corrupt_contents = {
        cause: transform(original)
        for transform, cause in map(CORRUPTIONS.get, ("truncated", "conflict", "newer"))
    }
    corrupt_contents["twice"] = original.replace(b"[", b"[%b," % entry, 1)
    for cause, content in corrupt_contents.items():
        project.write(name, content)
        project.replay("--tokvcr-accept", JUNIT).assert_outcomes(passed=1, failed=1)
        for text in filter(None, read_failures(project).values()):
            assert cause in text
            assert name in text
            assert "def " not in text
        assert (project.path / name).read_bytes() == content
    project.write(name, b"\xef\xbb\xbf" + original.replace(b"\n", b"\r\n"))
    assert project.replay().ret == 0


def test_read_only_store_replays_and_accept_reports_permission_error(project):
    seed_sizes(project, 100, 120)
    project.write("test_it.py", BASELINE_TEST)
    project.replay("--tokvcr-accept")
    # Root bypasses file permissions unless it drops its capabilities. Its own files stay readable.
    if os.geteuid() == 0:
        project.write(
            "conftest.py",
            """
            import ctypes
            header, no_capabilities = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
            assert ctypes.CDLL(None).capset(header, no_capabilities) == 0
            """,
        )
    directory = project.path / "fixtures"
    for path in (*directory.iterdir(), directory):
        path.chmod(0o555)
    try:
        assert project.replay().ret == 0
        project.edit("test_it.py", "100", "120")
        result = project.replay("--tokvcr-accept")
    finally:
        directory.chmod(0o755)
    assert result.ret == 1
    assert ".json: Permission denied" in "".join(parse_summary(result))
    assert "saved" not in "".join(parse_summary(result))
    assert read_baseline_tokens(project) == {"test_it": 100}


def test_runs_without_xdist_cacheprovider_and_terminal_plugins(project):
    seed_sizes(project, 100)
    project.write("test_it.py", BASELINE_TEST)
    disabled_plugins = ("-p", "no:xdist", "-p", "no:cacheprovider", "-p", "no:terminal")
    result = project.replay(*disabled_plugins, "--tokvcr-accept")
    assert (result.ret, result.outlines, result.errlines) == (0, [], [])
    assert read_baseline_tokens(project) == {"test_it": 100}

    project.write("conftest.py", "from app import count_or_zero\ncount_or_zero('new')")
    result = project.replay(*disabled_plugins)
    assert result.ret == 1
    assert "No fixture for this request" in str(result.stderr)


def test_collect_only_replays_import_time_counts_and_writes_nothing(project):
    seed_sizes(project, 100, 120)
    project.write("test_it.py", f"{BASELINE_TEST}\nassert count_sized(120) == 120")
    previous_files = project.read_files()
    result = project.replay("--collect-only", "--tokvcr-accept")
    assert (result.ret, parse_summary(result)[1:]) == (0, ["Requests: 1 exact (1 replayed)"])
    assert project.read_files() == previous_files


def test_reports_are_written_in_each_format_even_for_a_failed_run(project, workers):
    seed_sizes(project, 100, 120)
    project.write("test_it.py", BASELINE_TEST)
    project.replay("--tokvcr-accept")
    project.edit("test_it.py", "100", "120")
    options = [f"--tokvcr-report=out/tokens.{suffix}" for suffix in ("md", "json", "html")]
    assert project.replay(*options, *workers).ret == 1

    files = project.read_files("out")
    (row,) = json.loads(files["tokens.json"])["baselines"]
    assert (row["test"], row["before"], row["after"], row["failed"]) == (
        "test_it.py::test_it",
        100,
        120,
        True,
    )
    assert b"+20" in files["tokens.md"]
    assert b"+20" in files["tokens.html"]


def test_report_write_error_fails_the_run(project):
    project.write("test_it.py", "def test_it(): pass")
    result = project.replay("--tokvcr-report=test_it.py/tokens.md", "--tokvcr-report=tokens.json")
    assert result.ret == 1
    assert "Cannot write the report" in parse_summary(result)[1]
    assert (project.path / "tokens.json").exists()


VOLATILE_SUITE = """
import datetime, os, tempfile, uuid
import pytest

@pytest.mark.parametrize("index", range(3))
def test_it(tokens, tmp_path, index):
    text = (
        f"Job {uuid.uuid4()} ({uuid.uuid4().hex}) at {datetime.datetime.now()} on {datetime.date.today()}. "
        f"Work in {os.getcwd()}, read {__file__}, write {tmp_path / 'out.txt'} and {tempfile.mkdtemp()}/log."
    )
    count = tokens.count(model="claude-sonnet-4-6", messages=[{"role": "user", "content": text}])
    count.assert_baseline()
    assert tokens.calls == [count]
"""


def test_volatile_prompts_replay_in_another_directory_a_year_later(project, tmp_path):
    project.preloads_tokvcr = False
    project.write("test_it.py", VOLATILE_SUITE)
    project.record().assert_outcomes(passed=3)
    assert len(project.read_fixtures()) == 1

    project.move("other directory/checkout")
    project.write(
        "conftest.py",
        """
        import datetime, time_machine
        time_machine.travel(datetime.timedelta(days=366, hours=5)).start()
        """,
    )
    basetemp = f"--basetemp={tmp_path / 'base'}"
    for arguments in ((), TWO_WORKERS, (basetemp,), ("--basetemp=scratch",), (basetemp, *TWO_WORKERS)):
        project.replay(*arguments).assert_outcomes(passed=3)
    project.edit("test_it.py", "Work in", "Stay in")
    project.replay().assert_outcomes(failed=3)
