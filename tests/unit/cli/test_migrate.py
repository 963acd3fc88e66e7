import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.cli import build_baselines, write_legacy_file
from tokvcr.redaction.secrets import redact_test_id
from tokvcr.storage.baseline_store import BaselineStore
from tokvcr.storage.records import Baseline, get_record_name

LEGACY_PATH = Path("fixtures/token-baselines.json")


@pytest.fixture
def file(root):
    (root / "fixtures").mkdir()
    return BaselineStore(root / "fixtures")


def load_tokens(file):
    return {baseline.test: baseline.tokens for baseline in file.load().values()}


def test_record_names_are_portable_and_distinct():
    parameters = ["a", "A", "a/b", "a:b", "é", "e\u0301", "..", '<>|?*"\\', "x" * 500, "x" * 501]
    tests = ["", "con.py", "a/t.py::t", "b/t.py::t", *(f"t.py::C::t[{text}]" for text in parameters)]
    names = list(map(get_record_name, tests))
    assert len({name.lower() for name in names}) == len(tests)
    assert all(re.fullmatch(r"\w[\w-]{1,76}\.json", name, re.ASCII) for name in names)


def test_record_name_is_stable():
    assert (
        get_record_name("tests/test_chat.py::test_reply[en]") == "test_chat-test_reply-en-11175fe32946.json"
    )


def test_lower_baseline_wins_where_both_formats_have_one(cli, file):
    file.save(build_baselines(lower=10, higher=30, only_new=5))
    write_legacy_file(lower=20, higher=20, only_legacy=7)
    expected = {"lower": 10, "higher": 20, "only_new": 5, "only_legacy": 7}
    assert load_tokens(file) == expected
    assert cli("migrate", "--json").json == {"baselines": 3}
    assert (LEGACY_PATH.exists(), load_tokens(file)) == (False, expected)
    assert cli("migrate").out.startswith("Nothing to migrate")


def test_first_write_migrates_every_baseline(file):
    write_legacy_file(a=1, b=2)
    file.save(build_baselines(b=3))
    assert (LEGACY_PATH.exists(), load_tokens(file)) == (False, {"a": 1, "b": 3})


def test_invalid_legacy_file_is_not_deleted(cli, file):
    LEGACY_PATH.write_text("<<<<<<< HEAD\n")
    result = cli("migrate")
    assert (result.code, LEGACY_PATH.exists()) == (2, True)
    assert "merge conflict" in result.err


def test_edited_test_id_is_an_error_that_names_the_expected_file(cli, file):
    file.save(build_baselines(a=1))
    path = file.get_record_path("a")
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"test": "b"}))
    result = cli("check")
    assert result.code == 1
    assert f"test='b' belongs in {get_record_name('b')}" in result.out


def test_concurrent_writers_to_one_record_lose_nothing(file):
    baselines = [Baseline("a", str(index), index, "m", "direct", [], "p") for index in range(8)]
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda baseline: file.save([baseline]), baselines))
    assert list(file.load().values()) == baselines


def test_migration_redacts_a_secret_in_a_test_id(cli, file):
    secret = "sk-ant-api03-" + "aB3x" * 10
    test = f"t.py::test_key[{secret}]"
    write_legacy_file(**{test: 10})
    assert cli("migrate").code == 0
    (path,) = file.path.iterdir()
    assert secret not in path.name + path.read_text(encoding="utf-8")
    assert load_tokens(file) == {redact_test_id(test): 10}
