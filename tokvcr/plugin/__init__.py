"""The pytest plugin's entry point: options, the `tokens` fixture, and the start of a run."""

import os
import sys
from collections.abc import Generator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from traceback import walk_tb
from typing import TYPE_CHECKING

import pytest


class _PackageFinder:
    """Exempts tokvcr from assertion rewriting, which recompiles every module of a newly installed plugin."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("tokvcr.") else None


sys.meta_path.insert(0, _PackageFinder)

from tokvcr.errors import FixtureMiss, TokvcrError, walk_exceptions  # noqa: E402
from tokvcr.plugin.lazy_run import LazyRun  # noqa: E402

if TYPE_CHECKING:
    from tokvcr.api.tokens import Tokens

_RUN = pytest.StashKey[LazyRun]()
_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option = parser.getgroup("tokvcr", "token counts (set FORCE_VCR=1 to record)").addoption
    add_option(
        "--tokvcr-accept", action="store_true", help="set the baselines of the tests that run to their counts"
    )
    add_option(
        "--tokvcr-track", action="store_true", help="check a baseline for every test that calls a model"
    )
    add_option(
        "--tokvcr-refresh",
        action="store_true",
        help="with FORCE_VCR=1: send every request again; fail on drift",
    )
    add_option(
        "--tokvcr-prune", action="store_true", help="after a complete, passing run: delete unused files"
    )
    add_option(
        "--tokvcr-upgrade", action="append", metavar="[OLD=]NEW", help="also count each request on model NEW"
    )
    add_option(
        "--tokvcr-max-growth", metavar="LIMIT", help="with --tokvcr-upgrade: fail above this, such as 10%%"
    )
    add_option("--tokvcr-report", action="append", metavar="FILE", help="write a .md, .json or .html report")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
    # A conftest may count as it is imported.
    _get_run(early_config)
    try:
        return (yield)
    except FixtureMiss as miss:
        raise pytest.UsageError(str(miss)) from None


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    # Other plugins' hooks may count before the session begins, or after its summary.
    try:
        status = yield
    except FixtureMiss:
        status = pytest.ExitCode.TESTS_FAILED
    if _RUN in config.stash and (run := config.stash[_RUN].run):
        return run.finisher.print_unreported(status)
    return status


@pytest.hookimpl(tryfirst=True)
def pytest_internalerror(excinfo: pytest.ExceptionInfo[BaseException]) -> None:
    if excinfo.errisinstance(FixtureMiss):
        pytest.exit("a hook counted a request that has no fixture", pytest.ExitCode.TESTS_FAILED)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.excinfo is not None:
        _redact_own_error(item.config, report, call.excinfo.value)
    item.config.stash[_RUN].finish_phase(call, report)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if report.failed and (call := getattr(report, "call", None)) and call.excinfo:
        _redact_own_error(collector.config, report, call.excinfo.value)
    return report


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "tokvcr(enabled=True, errors=False, within=None, baseline=False, inexact=False, track=None): "
        "enabled=False "
        "leaves counts to the test's own mocks; errors=True records refusals; within is a budget for each "
        "count; baseline=True checks the test's largest count and its total; inexact=True lets baseline=True "
        "use fallback and estimated counts; track=False excludes the test from tracking.",
    )
    _get_run(config).register()


@pytest.fixture(scope="session")
def tokens(pytestconfig: "pytest.Config") -> "Tokens":
    """Counts tokens through recorded fixtures: `tokens.count(...)`, `tokens.calls`, `tokens.watch()`."""
    from tokvcr.api.tokens import Tokens

    return Tokens(_get_run(pytestconfig).load().session)


def _get_run(config: pytest.Config) -> LazyRun:
    if _RUN not in config.stash:
        config.stash[_RUN] = LazyRun(config)
    return config.stash[_RUN]


def _redact_own_error(
    config: pytest.Config, report: pytest.TestReport | pytest.CollectReport, error: BaseException
) -> None:
    if any(map(_is_raised_by_tokvcr, walk_exceptions(error))):
        _get_run(config).load().redact_traceback(report)


def _is_raised_by_tokvcr(error: BaseException) -> bool:
    if isinstance(error, TokvcrError | FixtureMiss):
        return True
    # A failed budget or baseline is a plain `AssertionError`.
    filenames = [frame.f_code.co_filename for frame, _ in walk_tb(error.__traceback__)]
    return bool(filenames) and filenames[-1].startswith(_PACKAGE_DIRECTORY)
