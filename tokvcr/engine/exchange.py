"""Replays or records one request, and records each miss or error so that it cannot be hidden."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tokvcr.core.calls import ClientConfig
from tokvcr.core.json_types import load_snapshot
from tokvcr.core.request import ApiError, CountRequest, CountResponse
from tokvcr.core.results import DriftRow, Report
from tokvcr.engine.context import Role, Scope
from tokvcr.engine.events import (
    CheckEvent,
    CountEvent,
    FailureEvent,
    GenerationEvent,
    KeysEvent,
    UntrackedEvent,
    decode_event,
)
from tokvcr.engine.measurement import CountEntry, Measurement
from tokvcr.engine.recorder import Lookup
from tokvcr.engine.run_results import RunResults
from tokvcr.engine.server_delegation import find_server_run
from tokvcr.engine.session import Session, record_errors
from tokvcr.engine.snapshots import retain_snapshot
from tokvcr.engine.tracking import apply_tracking_event
from tokvcr.errors import FixtureMiss, RecordingError, RequestRefused, WorkerMiss
from tokvcr.patching.capture import bypass_interception, collect_captured_urls
from tokvcr.storage.fixture import Fixture

if TYPE_CHECKING:
    from tokvcr.engine.diagnostics import Diagnostics

# Selects the API errors to store even if the test is not marked `errors=True`.
type ErrorFilter = Callable[[ApiError], bool]


class Exchange:
    """The constructor raises on a miss. If `lookup.fixture` is `None`, recording sets it."""

    __slots__ = ("config", "lookup", "recorded", "scope", "server_run", "session")

    def __init__(
        self, session: Session, lookup: Lookup, config: ClientConfig, scope: Scope | None = None
    ) -> None:
        self.session, self.lookup, self.config, self.scope = session, lookup, config, scope or session.scope
        self.recorded = False
        # Set if the request was sent to a replay server: the event queue of that server's run.
        self.server_run: str | None = None
        try:
            session.recorder.check_lookup(lookup)
        except FixtureMiss as miss:
            if session.options.role is Role.CLI:
                raise
            message = self._create_diagnostics().describe_miss(str(miss))
        else:
            # A refresh may replace a format 1 fixture, whose key is then no longer in use.
            if lookup.previous is None:
                session.mark_keys_used({lookup.key})
            return
        session.record_failure(self.scope, "miss", message)
        is_worker = session.is_child or threading.current_thread() is not threading.main_thread()
        raise (WorkerMiss if is_worker else session.miss_type)(message)

    @property
    def fixture(self) -> Fixture:
        assert self.lookup.fixture
        return self.lookup.fixture

    def record(self, is_expected: ErrorFilter | None = None, derived_from: str | None = None) -> None:
        """Send the request and its normalized form with the session's sender, and store both counts."""
        response = self.send_request(self.lookup.request)
        request = self.build_normalized_request(response)
        normalized_tokens = self.get_normalized_tokens(self.send_request(request)) if request else None
        self.record_response(response, normalized_tokens, is_expected, derived_from)

    def send_request(self, request: CountRequest) -> CountResponse:
        try:
            if host := self.config.third_party_host:
                raise RecordingError(
                    f"the request was for host={host!r}, so it is not sent to another service. Import its "
                    "usage with tokvcr import or, for a gateway, set the provider's base URL variable to it"
                )
            with bypass_interception(), self.detect_server():
                return self.session.sender.send(request, self.config)
        except Exception as error:
            raise self.record_failure(error) from None

    @contextmanager
    def detect_server(self) -> Iterator[None]:
        """Set `server_run` if the block sends the request to a replay server, which then records it."""
        urls = [self.config.url or ""]
        with collect_captured_urls(urls):
            yield
        self.server_run = find_server_run(urls)
        if self.server_run == self.session.event_queue.path:
            # The server has refreshed the fixture, with its normalized count.
            self.lookup.previous, self.lookup.replace = None, False

    def build_normalized_request(self, response: CountResponse) -> CountRequest | None:
        """Return `None` if `response` has no count, or the request has no normalized form."""
        # A replay server would answer the normalized request with the original count: they share a key.
        if response.input_tokens is None or self.server_run:
            return None
        body = self.lookup.dehydrated.normalize_body()
        return None if body is None else replace(self.lookup.request, body=body)

    def get_normalized_tokens(self, response: CountResponse) -> int | None:
        """Return `None` if the service rejects the normalized request. Raise for a transient error."""
        api_error = response.api_error
        if response.input_tokens is None and not (api_error and api_error.is_deterministic):
            message = f"the service answered the normalized request with {api_error or 'no count'}"
            raise self.record_failure(RecordingError(message), api_error)
        return response.input_tokens

    def record_response(
        self,
        response: CountResponse,
        normalized_tokens: int | None,
        is_expected: ErrorFilter | None = None,
        derived_from: str | None = None,
    ) -> None:
        session, lookup, api_error = self.session, self.lookup, response.api_error
        with record_errors(session, self.scope):
            try:
                drift = session.recorder.record(
                    lookup,
                    response,
                    normalized_tokens=normalized_tokens,
                    store_error=self.scope.errors
                    or bool(api_error and is_expected and is_expected(api_error)),
                    derived_from=derived_from,
                    secrets=self._create_diagnostics().collect_secrets(lookup.request),
                    is_from_server=self.server_run not in (None, session.event_queue.path),
                )
            except RecordingError as error:
                raise self.record_failure(error, api_error) from None
        session.mark_keys_used({lookup.key})
        self.recorded = lookup.previous is None
        if drift:
            row = DriftRow(
                test=self.scope.test,
                key=lookup.key,
                model=self.fixture.model,
                backend=self.fixture.backend,
                custom_endpoint=response.custom_endpoint,
                **drift._asdict(),
            )
            session.results.report.drifts.append(row)
            if session.is_child:
                session.services.event_sink.post(RunResults(report=Report(drifts=[row])))

    def record_failure(self, error: BaseException, api_error: ApiError | None = None) -> RecordingError:
        """Fail the test because recording failed, and return the error to raise."""
        message = self._create_diagnostics().describe_failure(self.lookup.request, error, api_error)
        self.session.record_failure(self.scope, "failure", message)
        self.session.mark_keys_used({self.lookup.key})
        return RecordingError(message)

    def build_rejection(self) -> RequestRefused:
        """Return the error for a stored API error. It fails a test that is not marked `errors=True`."""
        fixture = self.fixture
        assert fixture.error
        message = f"{fixture.model} on {fixture.backend} refused this request: {fixture.error}"
        if not self.scope.errors:
            message = self._create_diagnostics().describe_stored_error(message, self.lookup.key)
            self.session.record_failure(self.scope, "failure", message)
        return RequestRefused(message, fixture.error.status)

    def build_measurement(self) -> Measurement:
        session = self.session
        measurement = build_measurement(session, self.scope, self.lookup, self.config, recorded=self.recorded)
        is_served = self.server_run == session.event_queue.path
        return replace(measurement, is_served=True) if is_served else measurement

    def finish(self) -> Fixture:
        """Register the count or API error of an intercepted call."""
        if self.fixture.error:
            self.build_rejection()
        else:
            register_count(self.session, self.scope, self.build_measurement())
        return self.fixture

    def _create_diagnostics(self) -> Diagnostics:
        from tokvcr.engine.diagnostics import Diagnostics

        return Diagnostics(self.session, self.scope, self.config)


def register_count(session: Session, scope: Scope, measurement: Measurement) -> CountEntry:
    """Add `measurement` to the counts of the test."""
    if measurement.is_served:
        return CountEntry(measurement)
    if session.is_child and measurement.is_exact:
        event = CountEvent(
            key=measurement.key,
            prompt=measurement.prompt,
            request=replace(measurement.request.envelope, headers=()),
            snapshot=measurement.request.read_snapshot(),
            recorded=measurement.recorded,
        )
        session.services.event_sink.post(event)
    entry = CountEntry(measurement)
    (session.session_scope if scope.shared_fixture_depth else scope).counts.append(entry)
    return entry


def apply_child_events(session: Session) -> None:
    """Attribute the pending events of child processes to the current test."""
    scope = session.scope
    for event in map(decode_event, session.event_queue.drain()):
        match event:
            case FailureEvent():
                session.record_failure(scope, event.kind, event.message)
            case CheckEvent():
                scope.failed_checks.append((event.check_id, event.message))
            case KeysEvent():
                session.mark_keys_used(event.keys)
            case CountEvent():
                _apply_count_event(session, scope, event)
            case GenerationEvent() | UntrackedEvent():
                apply_tracking_event(session, event)
            case RunResults():
                for row in event.report.drifts:
                    row.test = scope.test
                    session.recorder.store.invalidate_cache(row.key)
                session.results.merge(event)


def _apply_count_event(session: Session, scope: Scope, event: CountEvent) -> None:
    store = session.recorder.store
    lookup = session.recorder.find(replace(event.request, body=load_snapshot(event.snapshot)))
    # The child may have had another working directory, and so another key.
    lookup.key, lookup.prompt = event.key, event.prompt
    # A refresh in the child may have added a normalized count.
    store.invalidate_cache(event.key)
    lookup.fixture = store.read_response(event.key)
    if lookup.fixture:
        measurement = build_measurement(session, scope, lookup, ClientConfig(), recorded=event.recorded)
        register_count(session, scope, measurement)


def build_measurement(
    session: Session, scope: Scope, lookup: Lookup, config: ClientConfig, *, recorded: bool = False
) -> Measurement:
    snapshot = retain_snapshot(session, scope, lookup.body_snapshot)
    return Measurement.from_lookup(lookup, snapshot=snapshot, client_config=config, recorded=recorded)
