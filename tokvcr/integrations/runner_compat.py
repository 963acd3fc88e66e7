"""Every use of a private name of pytest or unittest. Imports neither.

A missing name raises `UnsupportedSdkError`: ignoring it could hide a failed check.
"""

import sys
from collections.abc import Callable
from functools import cache
from traceback import walk_stack
from typing import Any

from tokvcr.errors import UnsupportedSdkError

type ErrorListener = Callable[[BaseException | None], None]


def get_private_attribute(owner: object, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        raise UnsupportedSdkError(
            f"Unsupported pytest or unittest version: {owner!r} has no attribute {name!r}. "
            "Upgrade tokvcr, or use an earlier version of the test runner."
        ) from None


def parse_arguments(config: Any, arguments: list[str]) -> Any:
    """Parse `arguments` with the option parser of the pytest `config`."""
    return get_private_attribute(config, "_parser").parse_known_args(arguments)


def has_unreported_exception(item: object) -> bool:
    """Whether `item` is a unittest test whose exception pytest holds until it builds the report."""
    return hasattr(item, "_testcase") and bool(get_private_attribute(item, "_excinfo"))


def find_running_case() -> Any:
    """Return the innermost running `unittest.TestCase` on the call stack, or `None`."""
    if unittest := sys.modules.get("unittest"):
        for frame, _ in walk_stack(sys._getframe()):
            case = frame.f_locals.get("self")
            if issubclass(type(case), unittest.TestCase) and get_private_attribute(case, "_outcome"):
                return case
    return None


def add_final_cleanup(case: Any, cleanup: Callable[[Any], None]) -> None:
    """Run `cleanup(case)` after all other cleanups, which `addCleanup` cannot arrange."""
    get_private_attribute(case, "_cleanups").insert(0, (cleanup, (case,), {}))


def get_case_outcome(case: Any) -> str:
    """Return "failed", "skipped", "xfailed" or "passed" for a `case` that is running its cleanups."""
    outcome = get_private_attribute(case, "_outcome")
    result = get_private_attribute(outcome, "result")
    for attribute, name in (("failures", "failed"), ("errors", "failed"), ("skipped", "skipped")):
        # A subtest is listed instead of its `test_case`.
        if any(getattr(test, "test_case", test) is case for test, _ in getattr(result, attribute, ())):
            return name
    return "xfailed" if get_private_attribute(outcome, "expectedFailure") else "passed"


def observe_expected_errors(listener: ErrorListener) -> None:
    """Call `listener` with each error that `pytest.raises` or `assertRaises` catches. Idempotent."""
    # `with` binds `__exit__` on entry, before a check fails, so these patch what `__exit__` calls.
    if pytest := sys.modules.get("pytest"):
        _patch_exception_info(pytest.ExceptionInfo, listener)
    if module := sys.modules.get("unittest.case"):
        _patch_raises_context(get_private_attribute(module, "_AssertRaisesContext"), listener)


@cache
def _patch_exception_info(info_class: Any, listener: ErrorListener) -> None:
    original = get_private_attribute(info_class, "fill_unfilled")

    def fill_unfilled(self: Any, exc_info: tuple[Any, BaseException, Any]) -> None:
        listener(exc_info[1])
        original(self, exc_info)

    info_class.fill_unfilled = fill_unfilled


@cache
def _patch_raises_context(context_class: Any, listener: ErrorListener) -> None:
    original = context_class.__setattr__

    def set_attribute(self: Any, name: str, value: Any) -> None:
        if name == "exception":
            listener(value)
        original(self, name, value)

    context_class.__setattr__ = set_attribute
