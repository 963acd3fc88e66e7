"""The channels between processes: `TOKVCR_RUN` to a child, and a directory of events to its parent."""

import itertools
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tokvcr import state
from tokvcr.config.settings import Settings, encode_location, restore_settings
from tokvcr.engine.context import Role, RunOptions, Scope

# Orders the events of one child when `time.monotonic_ns` is frozen.
_sequence_numbers = itertools.count()
_INHERITED_OPTIONS = ("is_recording", "refresh", "basetemp", "track")


class EventQueue:
    """A directory with one file for each event. The first `put` creates it, so most runs have none."""

    def __init__(self, path: str | None = None) -> None:
        self.path = path or os.path.join(tempfile.gettempdir(), f"tokvcr-{os.urandom(8).hex()}")

    def put(self, payload: bytes) -> None:
        os.makedirs(self.path, mode=0o700, exist_ok=True)
        name = f"{time.monotonic_ns():020}-{next(_sequence_numbers):09}-{os.urandom(4).hex()}.tmp"
        file = Path(self.path, name)
        file.write_bytes(payload)
        file.rename(file.with_suffix(".event"))

    def has_events(self) -> bool:
        return state.access(self.path, os.F_OK)

    def drain(self) -> Iterator[bytes]:
        for file in sorted(Path(self.path).glob("*.event")):
            try:
                payload = file.read_bytes()
                file.unlink()
            except FileNotFoundError:
                # Another thread consumed it.
                continue
            yield payload

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.path)


def encode_run(settings: Settings, options: RunOptions, scope: Scope, event_queue: EventQueue) -> str:
    return json.dumps(
        {
            "location": encode_location(settings),
            "invocation_directory": options.invocation_directory and str(options.invocation_directory),
            "event_queue": event_queue.path,
            "options": {name: getattr(options, name) for name in _INHERITED_OPTIONS},
            "scope": {"enabled": scope.enabled, "errors": scope.errors},
        }
    )


def decode_run(description: str) -> tuple[Settings, RunOptions, Scope, EventQueue]:
    run = json.loads(description)
    directory = run["invocation_directory"] and Path(run["invocation_directory"])
    options = RunOptions(Role.CHILD, invocation_directory=directory, **run["options"])
    return restore_settings(run["location"]), options, Scope(**run["scope"]), EventQueue(run["event_queue"])


def get_parent_settings() -> Settings | None:
    """Return the settings of the test that started this process, unless it set a working directory."""
    session = state.get_current_session()
    is_inherited = session and session.is_child and session.options.invocation_directory == Path.cwd()
    return session.settings if is_inherited else None
