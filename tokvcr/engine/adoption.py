"""Which providers a project counts with. The mocks and cassettes of any other keep answering its calls."""

import re
from functools import cached_property

from tokvcr.core.registry import get_vendor
from tokvcr.core.results import Report
from tokvcr.engine.run_results import RunResults
from tokvcr.engine.session import Session
from tokvcr.manifests import DEFAULT_BACKEND
from tokvcr.storage.baseline_store import BaselineStore
from tokvcr.storage.records import TRACKED_NAME

_BACKEND_PATTERN = re.compile(rb'"backend": ?"([\w-]+)"')
_HEADER_BYTES = 256


class Adoption:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._notes: set[str] = set()

    def includes(self, backend: str) -> bool:
        return is_configured(self._session, backend) or get_vendor(backend) in self._stored_vendors

    def report_skipped(self, backend: str) -> None:
        note = (
            f"Calls to {backend} were not counted, because the project has no fixture of that provider. "
            "To count them, run tokvcr import on their cassettes, or record one tokens.count call."
        )
        if note not in self._notes:
            self._notes.add(note)
            add_note(self._session.host or self._session, note)

    @cached_property
    def _stored_vendors(self) -> set[str | None]:
        """Read once, so that a recording run does not change the rule between two of its tests."""
        store = self._session.recorder.store
        headers = (store.read_content(key, _HEADER_BYTES) or b"" for key in store.list_keys())
        backends = {match[1].decode() for match in map(_BACKEND_PATTERN.search, headers) if match}
        # Tracking counts every provider, so its baselines show no choice.
        baselines = BaselineStore(store.directory).load().values()
        backends |= {baseline.backend for baseline in baselines if baseline.name != TRACKED_NAME}
        return set(map(get_vendor, backends))


def is_configured(session: Session, backend: str) -> bool:
    """Return whether `backend` belongs to the default provider, or to that of the `backend` setting."""
    return get_vendor(backend) in (get_vendor(DEFAULT_BACKEND), get_vendor(session.settings.backend))


def add_note(session: Session, note: str) -> None:
    if session.is_child:
        session.services.event_sink.post(RunResults(report=Report(notes=[note])))
    elif note not in session.results.report.notes:
        session.results.report.notes.append(note)
