"""Behavior shared by all commands."""

import sys
from importlib.metadata import version

import pytest

from tests.support.cli import add_fixture
from tokvcr.cli import console

COMMANDS = ("count", "list", "show", "check", "import", "diff", "report", "models")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_and_the_shared_options(cli, command):
    result = cli(command, "--help")
    assert result.code == 0
    assert all(word in result.out for word in ("--json", "--dir", "Exit codes"))
    assert cli(command, "--version").out == f"tokvcr {version('tokvcr')}\n"


def test_unknown_command_gets_suggestion(cli):
    assert "maybe you meant 'count'" in cli("cuont").err


@pytest.mark.parametrize("arguments", [(), ("cuont",), ("list", "--nope\x1b[2J"), ("show",)])
def test_bad_usage_exits_with_2(cli, arguments):
    result = cli(*arguments)
    assert result.code == 2
    assert "usage: tokvcr" in result.err
    assert "\x1b" not in result.err


def test_shared_options_go_before_or_after_the_command(cli, root):
    add_fixture("Hello", 9)
    (root / "fixtures").rename("elsewhere")
    assert cli("--json", "--dir", "elsewhere", "check").json["fixtures"] == 1
    assert cli("check", "--json", "--dir", "elsewhere").json["fixtures"] == 1


@pytest.mark.parametrize("command", [("check",), ("list",), ("show", "a")])
def test_nonexistent_dir_option_is_an_error(cli, command):
    result = cli(*command, "--dir", "fixturse")
    assert result.code == 2
    assert "--dir='fixturse'" in result.err


def test_error_is_printed_to_stderr_and_as_json(cli, root):
    (root / "pyproject.toml").write_text("[tool.tokvcr]\nmodle = 'x'\n")
    result = cli("list", "--json")
    assert result.code == 2
    assert "Did you mean 'model'?" in result.json["error"]
    assert result.err == f"tokvcr: {result.json['error']}\n"


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_goes_only_to_a_terminal(capsys, monkeypatch, is_terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(console, "_PROGRESS_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert list(console.track_progress("ab", "Reading")) == ["a", "b"]
    assert capsys.readouterr() == ("", "\rReading 0/2\rReading 1/2\r\x1b[K" if is_terminal else "")


@pytest.mark.parametrize(("no_color", "expected"), [("", "\x1b[31mx\x1b[0m\n"), ("1", "x\n")])
def test_terminal_output_is_colored_unless_no_color_is_set(capsys, monkeypatch, no_color, expected):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    console.print_lines([("x", "red")])
    assert capsys.readouterr().out == expected


def test_help_lists_every_command(cli):
    output = cli("--help").out
    assert [command for command in COMMANDS if command not in output] == []
