"""Ties failed checks and baseline updates to the outcome of the test that made them."""

import os
from collections.abc import Callable
from typing import Any

from tokvcr import state
from tokvcr.engine.context import Scope
from tokvcr.engine.session import Session
from tokvcr.errors import walk_exceptions
from tokvcr.integrations import runner_compat

HIDDEN_FAILURE_NOTE = (
    "A failed tokvcr check fails its test even if it is caught, raised in a thread or child process, "
    "marked xfail or rerun. To expect one, use pytest.raises or assertRaises."
)
_ID_ATTRIBUTE = "_tokvcr_check_id"
_SCOPE_ATTRIBUTE = "_tokvcr_scope"


class _CheckId:
    """Identifies a failed check across processes. A process pool pickles it with its error."""

    def __init__(self, value: str) -> None:
        self.value = value
        runner_compat.observe_expected_errors(_mark_expected)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        # Runs `__init__` in the receiving process, where `pytest.raises` may catch the error.
        return _CheckId, (self.value,)


def register_failure(message: str) -> AssertionError:
    """Return the error to raise for a failed check. The test fails even if the error is caught."""
    error = AssertionError(message)
    if session := state.get_current_session():
        check_id = os.urandom(8).hex()
        setattr(error, _ID_ATTRIBUTE, _CheckId(check_id))
        _get_outcome_scope(session).failed_checks.append((check_id, message))
        session.forward_check(check_id, message)
    return error


def pop_failures(scope: Scope) -> list[str]:
    """Remove the failed checks of `scope`, and return the messages of the unexpected ones."""
    checks, scope.failed_checks = dict(scope.failed_checks), []
    messages = (message for check_id, message in checks.items() if check_id not in state.expected_check_ids)
    return list(dict.fromkeys(filter(None, messages)))


def call_with_outcome(session: Session, callback: Callable[[str], None]) -> None:
    """Call `callback` with "passed", "failed", "skipped" or "xfailed" when the test or `use()` block ends."""
    scope = _get_outcome_scope(session)
    if session.is_pytest and not scope.test:
        callback("passed")
    else:
        scope.outcome_callbacks.append(callback)


def run_outcome_callbacks(scope: Scope, outcome: str) -> None:
    callbacks, scope.outcome_callbacks = scope.outcome_callbacks, []
    for callback in callbacks:
        callback(outcome)


def finish_block(scope: Scope, error: BaseException | None) -> list[str]:
    """End a `use()` block that raised `error`, if any. Return the messages of its caught checks."""
    failures = pop_failures(scope)
    is_clean_exit = error is None or (isinstance(error, SystemExit) and not error.code)
    run_outcome_callbacks(scope, "passed" if is_clean_exit and not (failures or scope.problems) else "failed")
    return [*failures, HIDDEN_FAILURE_NOTE] if failures else []


def _get_outcome_scope(session: Session) -> Scope:
    """Return the scope of the running pytest or unittest test, or else that of `session`."""
    if session.host and session.host.scope.test:
        return session.host.scope
    case = None if session.is_pytest or session.host else runner_compat.find_running_case()
    if case is None:
        return session.scope
    if _SCOPE_ATTRIBUTE not in vars(case):
        vars(case)[_SCOPE_ATTRIBUTE] = Scope()
        runner_compat.add_final_cleanup(case, _finish_case)
    scope: Scope = vars(case)[_SCOPE_ATTRIBUTE]
    return scope


def _finish_case(case: Any) -> None:
    scope = vars(case).pop(_SCOPE_ATTRIBUTE)
    failures, outcome = pop_failures(scope), runner_compat.get_case_outcome(case)
    run_outcome_callbacks(scope, "failed" if failures else outcome)
    if failures and outcome != "failed":
        raise AssertionError("\n\n".join((*failures, HIDDEN_FAILURE_NOTE)))


def _mark_expected(error: BaseException | None) -> None:
    for linked_error in walk_exceptions(error):
        if check_id := vars(linked_error).get(_ID_ATTRIBUTE):
            state.expected_check_ids.add(check_id.value)
            if session := state.get_current_session():
                session.forward_check(check_id.value, None)
