import codecs
import os
import tomllib
from pathlib import Path

import pytest
from _pytest.config.findpaths import determine_setup

from tests.support.cli import add_fixture, build_call, read_fixtures, set_baseline, write_cassette
from tokvcr.config.editing import set_settings
from tokvcr.config.settings import load_settings

TABLE = "[tool.tokvcr]\ntrack = true\n"
EDITS = {
    "": TABLE,
    "# Note\n[project]\nname='a'  # b": f"# Note\n[project]\nname='a'  # b\n\n{TABLE}",
    "[tool.tokvcr]\ntrack  = false # Why\n": "[tool.tokvcr]\ntrack  = true # Why\n",
    "[tool.tokvcr]\ndir='a'\n\n# B\n[b]\n": "[tool.tokvcr]\ndir='a'\ntrack = true\n\n# B\n[b]\n",
    "[tool.tokvcr]\ndir='a'": "[tool.tokvcr]\ndir='a'\ntrack = true\n",
    "[tool.tokvcr]": TABLE,
    "[tool.a]\nb = nan\n[c]\n[tool.d]\n": f"[tool.a]\nb = nan\n[c]\n[tool.d]\n\n{TABLE}",
}


def read_tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def get_pytest_setup(*arguments):
    rootdir, _, values, _ = determine_setup(
        inifile=None, override_ini=None, args=arguments, rootdir_cmd_arg=None, invocation_dir=Path.cwd()
    )
    return rootdir, values


@pytest.mark.parametrize(("before", "after"), EDITS.items())
@pytest.mark.parametrize(("bom", "newline"), [(b"", "\n"), (codecs.BOM_UTF8, "\r\n")])
def test_edit_keeps_the_layout(before, after, bom, newline):
    newline = newline if "\n" in before else "\n"
    expected = bom + after.replace("\n", newline).encode()
    assert set_settings(bom + before.replace("\n", newline).encode(), {"track": True}) == expected
    assert set_settings(expected, {"track": True}) == expected


@pytest.mark.parametrize(
    "text",
    [
        "tool = {ruff = {}} # Note\n",
        "[tool]\ntokvcr = {dir = 'a'} # Note\n",
        "[tool]\ntokvcr.dir = 'a' # Note\n",
        "tool.tokvcr.dir = 'a' # Note\n[project]\n",
        "[tool.tokvcr.models] # Note\na = 'b'\n",
        "[tool.tokvcr.models] # Note\n[project]\n[tool.ruff]\n[tool.tokvcr]\ndir = 'a'\n",
        "[tool.tokvcr]\ndir = 'a' # Note\n\n[tool.tokvcr.models]\n",
    ],
)
def test_edit_handles_each_table_syntax(text):
    edited, expected = set_settings(text.encode(), {"track": True}).decode(), tomllib.loads(text)
    expected["tool"].setdefault("tokvcr", {})["track"] = True
    assert tomllib.loads(edited) == expected
    assert "# Note" in edited


def test_init_enables_tracking_imports_and_is_repeatable(cli):
    usage = {"type": "message", "usage": {"input_tokens": 20, "output_tokens": 1}}
    generation = build_call(
        "Generate", url="https://api.anthropic.com/v1/messages", reply=usage, max_tokens=9
    )
    write_cassette(build_call(), generation, name="tests/cassettes/test_a.yaml")
    before = read_tree()

    preview = cli("init", "--dry-run", "--json").json
    assert (preview["config"], preview["imported"], read_tree()) == ("updated", 2, before)

    result = cli("init")
    lines = result.out.splitlines()
    assert (result.code, lines[0]) == (0, "Set track = true in pyproject.toml.")
    assert lines[-1] == "Next: pytest --tokvcr-accept"
    assert load_settings().track
    assert sorted(fixture["input_tokens"] for fixture in read_fixtures()) == [9, 20]

    after, repeat = read_tree(), cli("init", "--json").json
    assert (repeat["config"], repeat["imported"], repeat["present"], read_tree()) == (
        "unchanged",
        0,
        2,
        after,
    )


def test_unreadable_file_is_named_and_fails_only_as_an_argument(cli):
    write_cassette(build_call())
    Path("broken.yaml").write_text("uri: [/v1/messages/count_tokens")
    result = cli("init")
    assert (result.code, len(read_fixtures())) == (0, 1)
    assert "unreadable: broken.yaml: it is not valid YAML" in result.out
    assert cli("init", "broken.yaml").code == 2


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("[project", [], "not valid TOML"),
        ("tool = 1", [], "`tool` is 1"),
        ("[tool.tokvcr]\ntrak = true", [], "'trak'"),
        ("", ["absent"], "PATH='absent' does not exist"),
        ("", ["--dir", "other"], "would hide the fixtures"),
    ],
)
def test_bad_input_changes_nothing(cli, content, arguments, message):
    add_fixture("Old", 5)
    write_cassette(build_call())
    Path("pyproject.toml").write_text(content)
    before, result = read_tree(), cli("init", *arguments)
    assert (result.code, read_tree()) == (2, before)
    assert message in result.err


def test_symbolic_link_and_mode_are_kept(cli):
    Path("pyproject.toml").rename("shared.toml").chmod(0o600)
    Path("pyproject.toml").symlink_to("shared.toml")
    cli("init")
    assert (Path("shared.toml").read_text(), Path("shared.toml").stat().st_mode & 0o777) == (TABLE, 0o600)


def test_store_option_is_saved(cli, root):
    write_cassette(build_call())
    cli("init", "--dir", "tests/counts")
    assert load_settings().dir == root / "tests/counts"
    assert cli("init", "--json").json["present"] == 1


# The project's files, the working directory, and the directory of the expected `pyproject.toml`.
LAYOUTS = {
    "no configuration": ({}, ".", "."),
    "tox.ini": ({"tox.ini": "[pytest]\naddopts = -q"}, ".", "."),
    "setup.cfg": ({"setup.cfg": "[tool:pytest]\naddopts = -q"}, "tests", "."),
    "ini in a service": ({"service/pytest.ini": "[pytest]\naddopts = -q"}, "service", "."),
    "service": ({"service/requirements.txt": ""}, "service", "service"),
    "outer linter settings": ({"pyproject.toml": "[tool.ruff]", "package/setup.py": ""}, "package", "."),
    "outer setup.py": ({"setup.py": ""}, "tests", "."),
}


@pytest.mark.parametrize(("files", "start", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_pytest_setup_is_unchanged(cli, root, files, start, expected):
    Path("pyproject.toml").unlink()
    write_files({".git/HEAD": "", "tests/test_a.py": "", **files})
    os.chdir(start)
    write_cassette(build_call())
    before, result = get_pytest_setup(), cli("init", "--json").json

    assert result["config_file"] == str(root / expected / "pyproject.toml")
    assert get_pytest_setup() == before
    assert (load_settings().track, str(load_settings().dir)) == (True, result["dir"])
    assert cli("init", "--json").json["present"] == 1


def test_rootdir_change_in_a_package_is_rejected(cli):
    Path("pyproject.toml").unlink()
    write_files({".git/HEAD": "", "package/setup.py": "", "package/tests/test_a.py": ""})
    result = cli("init")
    assert (result.code, Path("pyproject.toml").exists()) == (2, False)
    assert "would change pytest's rootdir" in result.err


@pytest.mark.parametrize("has_ini", [False, True])
@pytest.mark.parametrize("has_baseline", [False, True])
def test_store_in_test_directory_stays_in_use(cli, root, has_ini, has_baseline):
    Path("pyproject.toml").unlink()
    write_files({"tests/pytest.ini": "", "tests/test_a.py": ""})
    os.chdir("tests")
    set_baseline("test_a.py::test_a", "Old", 5) if has_baseline else add_fixture("Old", 5)
    if not has_ini:
        Path("pytest.ini").unlink()
    write_cassette(build_call())
    os.chdir(root)
    before = get_pytest_setup(), get_pytest_setup("tests")

    assert cli("init").code == 0
    settings = load_settings(root / "tests")
    assert (settings.track, settings.dir) == (True, root / "tests/fixtures")
    assert len(list(settings.dir.glob("token-count-*"))) == 2
    assert (get_pytest_setup(), get_pytest_setup("tests")) == before


def test_package_keeps_its_inherited_settings(cli, root):
    write_files({"pyproject.toml": "[tool.tokvcr]\n", "package/pyproject.toml": "[tool.tokvcr]\n"})
    os.chdir("package")
    add_fixture("Old", 5)
    write_files(
        {"pyproject.toml": "[project]\n", "../pyproject.toml": "[tool.tokvcr]\nstore_requests = false\n"}
    )
    cli("init")
    assert (load_settings().track, load_settings().store_requests) == (True, False)
    os.chdir(root)
    assert "package is a separate project" in cli("init").out
