"""Builds the services of a session at its first count."""

from typing import TYPE_CHECKING

from tokvcr.engine.context import Role
from tokvcr.engine.events import EventSink
from tokvcr.engine.exchange import apply_child_events
from tokvcr.engine.recorder import Recorder
from tokvcr.engine.run_results import RunResults
from tokvcr.engine.sender import SenderPool
from tokvcr.engine.session import Session

if TYPE_CHECKING:
    from tokvcr.bootstrap.baseline_checker import BaselineChecker


class SessionServices:
    def __init__(self, session: Session) -> None:
        self._session, options = session, session.options
        self.recorder = Recorder(
            session.settings,
            recording=options.is_recording,
            refresh=options.refresh,
            basetemp=options.basetemp,
            recorded_by="test" if options.invocation_directory else "external",
            explains_misses=options.role is not Role.CLI,
        )
        self.results = RunResults()
        self.sender = SenderPool(session.environment.restore_variables)
        self.event_sink = EventSink(session.event_queue)

    def create_baseline_checker(self) -> BaselineChecker:
        from tokvcr.bootstrap.baseline_checker import BaselineChecker

        return BaselineChecker(self._session)

    def apply_child_events(self) -> None:
        apply_child_events(self._session)
