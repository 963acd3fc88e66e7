"""Per-test files: which commands write them, and how git merges them."""

import json
import os
import subprocess

from tests.e2e.helpers import read_baseline_tokens, seed_sizes

ACCEPT = "--tokvcr-accept"


def write_test(project, name, size):
    project.write(
        f"test_{name}.py",
        f"from app import count_sized\ndef test_{name}(): count_sized({size}).assert_baseline()",
    )


def read_records(project):
    records = map(json.loads, project.read_files("fixtures/token-tests").values())
    return {record["test"].partition("::")[2]: record for record in records}


def run_git(project, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    environment = {"PATH": os.environ["PATH"]}
    subprocess.run(["git", *identity, *arguments], cwd=project.path, env=environment, check=True)


def commit_all(project):
    run_git(project, "add", "fixtures", "test_*.py")
    run_git(project, "commit", "-qm", "Change")


def test_only_writing_commands_store_records_and_reruns_change_nothing(project):
    seed_sizes(project, 10, 20, 30)
    project.write(
        "test_it.py",
        """
        from app import count_sized
        def test_count(): count_sized(10)
        def test_no_count(): pass
        def test_failure(): count_sized(20), 1 / 0
        """,
    )
    project.replay().assert_outcomes(passed=2, failed=1)
    assert read_records(project) == {}

    write_test(project, "baseline", 30)
    project.record().assert_outcomes(passed=3, failed=1)
    records = read_records(project)
    assert records.keys() == {"test_count", "test_baseline"}
    assert records["test_baseline"]["keys"] == records["test_baseline"]["baselines"][0]["keys"]

    def get_file_states():
        return {
            path: (path.read_bytes(), path.stat().st_ino) for path in project.path.glob("fixtures/**/*.json")
        }

    states = get_file_states()
    project.record(ACCEPT, "-p", "xdist", "-n", "2").assert_outcomes(passed=3, failed=1)
    assert get_file_states() == states


def test_branches_that_add_and_edit_adjacent_baselines_merge(project):
    seed_sizes(project, 10, 11, 12, 13, 14)
    for name in "ab":
        write_test(project, name, 10)
    project.replay(ACCEPT)
    run_git(project, "init", "-qb", "main")
    commit_all(project)
    for branch, sizes in {"left": {"a": 11, "c": 12}, "right": {"b": 13, "d": 14}}.items():
        run_git(project, "checkout", "-qb", branch, "main")
        for name, size in sizes.items():
            write_test(project, name, size)
        assert project.replay(ACCEPT).ret == 0
        commit_all(project)

    run_git(project, "merge", "-q", "--no-edit", "left")
    assert read_baseline_tokens(project) == {"test_a": 11, "test_b": 13, "test_c": 12, "test_d": 14}
    project.replay(env={"PYTHONDONTWRITEBYTECODE": "1"}).assert_outcomes(passed=4)


def test_restored_legacy_file_cannot_hide_growth(project):
    seed_sizes(project, 10, 20)
    write_test(project, "a", 20)
    project.replay(ACCEPT)
    legacy_content = json.dumps({"version": 1, "baselines": project.read_baselines()})
    write_test(project, "a", 10)
    project.replay(ACCEPT)

    project.write("fixtures/token-baselines.json", legacy_content)
    write_test(project, "a", 20)
    project.replay().assert_outcomes(failed=1)
    assert project.replay(ACCEPT).ret == 0
    assert "token-baselines.json" not in project.read_files()
    assert read_baseline_tokens(project) == {"test_a": 20}


def test_baselines_reach_the_real_disk_under_pyfakefs(project):
    seed_sizes(project, 10)
    project.write(
        "script.py",
        """
        import os, tokvcr
        from pyfakefs.fake_filesystem_unittest import Patcher

        directory = os.path.abspath("fixtures")
        with Patcher(), tokvcr.use(directory, accept=True) as tokens:
            messages = [{"role": "user", "content": "word " * 3}]
            tokens.count(model="claude-sonnet-4-6", messages=messages).assert_baseline()
        """,
    )
    assert project.run_python("script.py").ret == 0
    assert read_baseline_tokens(project) == {"<module>": 10}
