"""The `tokens` object, `use()` and `estimate()`."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any

from tokvcr import state
from tokvcr.api.call_site import load_caller_settings
from tokvcr.api.count import Count
from tokvcr.api.watch import WatchedCounts
from tokvcr.bootstrap.sessions import create_session
from tokvcr.checks.pruning import pin_fixtures
from tokvcr.config.settings import Settings, is_recording_requested
from tokvcr.core.calls import ClientConfig
from tokvcr.core.registry import parse_arguments
from tokvcr.core.results import Report
from tokvcr.engine.context import Role, RunOptions, Scope
from tokvcr.engine.counter import Counter
from tokvcr.engine.exchange import register_count
from tokvcr.engine.measurement import CountEntry
from tokvcr.engine.outcomes import finish_block, register_failure
from tokvcr.engine.run_results import RunResults
from tokvcr.engine.session import Session
from tokvcr.errors import FixtureMiss, RecordingError, RequestError

if TYPE_CHECKING:
    from tokvcr.server.environment import RunningServer


class Tokens:
    """Counts for the current test, so a fixture of any scope can keep a reference to it."""

    def __init__(self, session: Session) -> None:
        self._initial_session = session

    @property
    def _session(self) -> Session:
        return self._initial_session.get_current()

    def count(
        self,
        *,
        messages: Iterable[Any] | EllipsisType = ...,
        model: str | None = None,
        backend: str | None = None,
        client: Any = None,
        fallback: bool | str = False,
        **request: Any,
    ) -> Count:
        """Count the request that `messages.create` would send with the same arguments.

        `fallback` is `True`, or the model to generate with.
        Without `messages`, counts `system` and `tools` with the single user message ".".
        """
        __tracebackhide__ = True
        session = self._session
        if not isinstance(fallback, (bool, str)):
            raise RequestError(f"fallback must be True, False or a model's name, not {fallback!r}.")
        parsed = parse_arguments(
            session.settings, backend, client, {"model": model, "messages": messages, **request}
        )
        counter = Counter(session, session.scope, ClientConfig(client))
        max_tokens = request.get("max_tokens")
        # A test marked `errors=True` expects the error response, not an estimate.
        if session.settings.on_miss == "fail" or counter.scope.errors:
            measurement = counter.measure_exact(parsed, max_tokens=max_tokens, fallback=fallback)
        else:
            measurement = counter.measure_generation(
                parsed, max_tokens=max_tokens, fallback=fallback, on_miss="estimate"
            )
        return Count(session, register_count(session, counter.scope, measurement))

    @property
    def calls(self) -> list[Count]:
        """Every count that this test has made so far, by any route."""
        session = self._session
        session.drain_child_events()
        return [Count(session, entry) for entry in session.scope.counts]

    @contextmanager
    def watch(self, *, fallback: bool | str = False) -> Iterator[WatchedCounts]:
        """Count each generation request sent inside the block. The requests are not modified."""
        __tracebackhide__ = True
        session = self._session
        counts, failure_count = WatchedCounts(session, fallback), session.failure_count
        session.watchers = [*session.watchers, counts]
        try:
            yield counts
        finally:
            session = self._session
            session.watchers = [other for other in session.watchers if other is not counts]
        counts.resolve_skipped()
        # In a fixture, the test's own failure or skip does not propagate through this block.
        if not counts and session.failure_count == failure_count:
            raise AssertionError(
                "tokens.watch() saw no generation request. It sees those that reach an SDK or an HTTP "
                "client in this process: if the test mocks the client's method, mock its transport instead."
            )

    @contextmanager
    def serve(self, *, port: int = 0, upstream: str | None = None) -> "Iterator[RunningServer]":  # noqa: UP037
        """Answer count requests over HTTP on loopback, and add their counts to `calls`.

        Other requests are refused, or forwarded to the base URL `upstream`.
        """
        __tracebackhide__ = True
        from tokvcr.server import start_server

        with start_server(self._session, port=port, upstream=upstream) as server:
            yield server


@contextmanager
def use(directory: str | os.PathLike[str] | None = None, *, accept: bool = False) -> Iterator[Tokens]:
    """Replay counts, or record them under `FORCE_VCR`, for unittest and scripts.

    `accept` sets baselines to the present counts, as `pytest --tokvcr-accept` does.
    """
    __tracebackhide__ = True
    outer: Session | None = state.get_current_session()
    settings = outer.settings if outer and not outer.is_child else load_caller_settings()
    if directory is not None:
        settings = settings._replace(dir=Path(directory).resolve())
    # The enclosing session, if it uses the same store.
    parent = outer if outer and outer.uses_store(settings) else None
    if parent and parent.is_pytest and parent.scope.enabled and not accept:
        yield Tokens(parent)
        return

    session = _create_block_session(settings, outer, accept=accept)
    session.start()
    try:
        yield Tokens(session)
    except BaseException as error:
        failures = _finish_session(session, parent, error)
        # A skip or an exit could be mistaken for success. Any other error already fails the caller.
        if isinstance(error, SystemExit) or type(error).__name__ in ("SkipTest", "Skipped", "XFailed"):
            _raise_failures(session, failures)
        raise
    _raise_failures(session, _finish_session(session, parent, None))


class CaughtMiss(FixtureMiss, Exception):
    """A miss caught inside `use()`. unittest's class and module cleanups handle only an `Exception`."""


def _create_block_session(settings: Settings, outer: Session | None, *, accept: bool) -> Session:
    options = RunOptions(Role.API, is_recording=is_recording_requested(), accept=accept)
    if outer and not outer.is_child and (host := outer if outer.is_pytest else outer.host):
        options = options._replace(
            refresh=host.options.refresh and options.is_recording,
            accept=accept or host.options.accept,
            basetemp=host.options.basetemp,
            invocation_directory=host.options.invocation_directory,
        )
        return create_session(settings, options, scope=Scope(errors=host.scope.errors), host=host)
    if outer and outer.uses_store(settings):
        options = options._replace(invocation_directory=outer.options.invocation_directory)
    return create_session(settings, options)


def _finish_session(session: Session, parent: Session | None, error: BaseException | None) -> list[str]:
    """Save the baselines of a `use()` block, and return its failure messages."""
    session.drain_child_events()
    session.stop()
    if parent:
        parent.mark_keys_used(session.used_keys)
        if parent.is_child and parent.scope.enabled:
            # The script may catch the error that the block raises, which must still fail its test.
            for kind, message in session.scope.problems:
                parent.record_failure(parent.scope, kind, message)
    elif session.options.is_recording and session.used_keys and not session.host:
        pin_fixtures(session.settings.dir, session.used_keys)
    failures = finish_block(session.scope, error)
    results = session.results
    if session.host and results.report.drifts:
        session.host.results.merge(RunResults(report=Report(drifts=results.report.drifts)))
    if session.has_baseline_checker:
        failures += session.baseline_checker.finalize()
    if changed := [row for row in results.baselines.values() if row.change != "same" or row.allowance]:
        from tokvcr.reports.terminal import render

        lines = (f"tokvcr: {line}" for line, _ in render(Report(baselines=changed)) if line)
        print(*lines, sep="\n", file=sys.stderr)
    return failures


def _raise_failures(session: Session, failures: list[str]) -> None:
    __tracebackhide__ = True
    for kind, message in session.scope.problems:
        raise (CaughtMiss if kind == "miss" else RecordingError)(message)
    if failures:
        raise register_failure("\n\n".join(failures))


def estimate(
    *,
    messages: Iterable[Any] | EllipsisType = ...,
    model: str | None = None,
    backend: str | None = None,
    **request: Any,
) -> Count:
    """Estimate the result of `tokens.count` offline. Its `source` is `estimate`."""
    session = state.get_current_session() or create_session(load_caller_settings(), RunOptions(Role.API))
    parsed = parse_arguments(
        session.settings, backend, None, {"model": model, "messages": messages, **request}
    )
    measurement = Counter(session, session.scope).estimate_generation(parsed, request.get("max_tokens"))
    return Count(session, CountEntry(measurement))
