"""Defines the arguments of every command. `--help` imports no command module."""

from argparse import REMAINDER, SUPPRESS, Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from tokvcr.cli import console
from tokvcr.manifests import BACKEND_NAMES, GATEWAY_BACKEND_NAMES, STORED_BACKEND_NAMES
from tokvcr.text.display import sanitize_line

_EXIT_CODES = "Exit codes: 0 success, 1 a check failed, 2 bad usage or input."
_MAX_PORT = 65535


class _Parser(ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(epilog=_EXIT_CODES, allow_abbrev=False, suggest_on_error=True, **kwargs)

    def print_help(self, file: object = None) -> None:
        # `print_lines` would escape the color codes that argparse adds.
        console.print_document(self.format_help())

    def error(self, message: str) -> NoReturn:
        super().error(sanitize_line(message))


class _VersionAction(Action):
    """Imports `importlib.metadata` on demand, because it is slower than the rest of start-up."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, *_: object, **__: object) -> None:
        from importlib.metadata import version

        console.print_line(f"tokvcr {version('tokvcr')}")
        parser.exit()


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog="tokvcr",
        description="Count tokens, and manage the fixtures and baselines that tests record.",
    )
    _add_shared_options(parser)
    parser.set_defaults(json=False, dir=None)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add_command(
        name: str, summary: str, *, module: str | None = None, usage: str | None = None
    ) -> Callable[..., Action]:
        description = f"{summary[0].upper()}{summary[1:]}."
        subparser = commands.add_parser(name, help=summary, description=description, usage=usage)
        subparser.set_defaults(command=name, module=module or name)
        _add_shared_options(subparser)
        return subparser.add_argument

    add = add_command("init", "enable tracking, and import counts and usage from the project's cassettes")
    add("paths", nargs="*", metavar="PATH", help="a cassette, or a directory (default: the project)")
    add("--dry-run", action="store_true", help="write nothing")

    add = add_command("count", "count files: from a fixture, live under FORCE_VCR=1, or else as an estimate")
    add("files", nargs="+", metavar="FILE", help="text, an image, a PDF or a JSON request; - for stdin")
    add("-m", "--model", action="append", default=[], help="repeat to compare models")
    add("--backend", choices=BACKEND_NAMES, type=str.lower, help="default: `backend` in [tool.tokvcr]")
    add("--max", metavar="BUDGET", help="fail above this: 12000, 12k, or 10%% of the window")
    add("--allow-estimate", action="store_true", help="let --max pass on an estimate")
    add("--text", action="store_true", help="count a JSON request as plain text")

    add = add_command("context", "count an agent's instruction files, skills, subagents and MCP tools")
    add("directory", nargs="?", default=".", metavar="DIRECTORY", help="default: the working directory")
    add("-m", "--model", help="default: `model` in [tool.tokvcr], or else a current Sonnet model")
    add("--home", action="store_true", help="also read ~/.claude, and imports outside the repository")
    add("--mcp", action="append", default=[], metavar="NAME=SERVER", help="count this MCP server too")

    add = add_command("list", "list the fixtures", module="fixtures")
    add("-m", "--model", help="only models whose name contains this text")
    add("--backend", choices=STORED_BACKEND_NAMES, type=str.lower, help="only this backend")

    add = add_command("show", "show one fixture and its request", module="fixtures")
    add("key", metavar="KEY", help="a key, a key prefix, or a fixture's file name")

    add_command("check", "check every fixture and baseline file, offline", module="maintenance")

    add_command("migrate", "convert token-baselines.json to one file for each test", module="maintenance")

    add = add_command(
        "import", "create fixtures from the count calls and usage in cassettes", module="importing"
    )
    add("paths", nargs="+", metavar="PATH", help="a cassette, or a directory to search")
    add("--errors", action="store_true", help="also store refusals, for tests marked errors=True")
    add("--beta", action="append", default=[], metavar="NAME", help="the beta of calls that lost its header")
    add("--strict", action="store_true", help="skip calls whose anthropic-beta header was not kept")
    add("--backend", choices=GATEWAY_BACKEND_NAMES, type=str.lower, help="the service behind a gateway")
    add("--dry-run", action="store_true", help="write nothing")

    add = add_command("diff", "compare the baselines in the working tree with those at a git ref")
    add("ref", nargs="?", default="HEAD", metavar="REF", help="a branch, tag or commit (default: HEAD)")
    add("--markdown", action="store_true", help="print Markdown, for a pull request")
    add("--exit-code", action="store_true", help="exit with 1 if a baseline grew")
    add("-v", "--verbose", action="store_true", help="show every row, and the whole of each diff")

    add = add_command("history", "show the baselines by git commit, with the largest increases")
    add("tests", nargs="*", metavar="TEST", help="also show this test id, or the ids with these words")
    add("--ref", default="HEAD", metavar="REF", help="the last commit (default: HEAD)")
    add("-o", "--output", metavar="FILE", help="also write a chart to this .html file")
    add("-v", "--verbose", action="store_true", help="show every commit")

    add = add_command("report", "merge JSON reports, and print or convert them")
    add("reports", nargs="+", metavar="REPORT", help="a file from pytest --tokvcr-report=FILE.json")
    add("--format", choices=("terminal", "md", "json", "html"), help="what to print (default: terminal)")
    add("-o", "--output", action="append", default=[], metavar="FILE", help="write .md, .json or .html")
    add("--prune", action="store_true", help="delete the fixtures and baselines that no run used")
    add("-v", "--verbose", action="store_true", help="show every row")

    add = add_command("models", "show model limits and prices")
    add("name", nargs="?", metavar="NAME", help="a model id in any backend's format, or an alias")
    add("--backend", choices=BACKEND_NAMES, type=str.lower, help="default: `backend` in [tool.tokvcr]")

    # argparse would show the command as "...".
    usage = "%(prog)s [options] -- COMMAND [ARGUMENT ...]"
    add = add_command("run", "run a command against the replay server, and fail after a miss", usage=usage)
    _add_server_options(add)
    add("arguments", nargs=REMAINDER, metavar="-- COMMAND", help="the program and its arguments")

    _add_server_options(add_command("serve", "run the replay server until it is interrupted"))
    return parser


def _add_server_options(add: Callable[..., Action]) -> None:
    add("--port", type=_parse_port, default=0, help="the loopback port (default: a free one)")
    add("--upstream", metavar="URL", help="forward requests other than counts to this base URL")


def _parse_port(text: str) -> int:
    if not (text.isdecimal() and int(text) <= _MAX_PORT):
        raise ArgumentTypeError(f"{text!r} is not a port. Pass a number from 0 to {_MAX_PORT}.")
    return int(text)


def _add_shared_options(parser: ArgumentParser) -> None:
    # With no default, a subparser does not overwrite an option that precedes the command name.
    add = partial(parser.add_argument, default=SUPPRESS)
    add("--version", action=_VersionAction, nargs=0, help="show the version and exit")
    add("--dir", metavar="DIR", help="the directory of fixtures (default: `dir` in [tool.tokvcr])")
    add("--json", action="store_true", help="print JSON")
