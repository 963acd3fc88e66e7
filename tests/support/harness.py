"""Records and replays in the test process, through `tokvcr.use()`."""

import json
import os
import socket
from contextlib import contextmanager

import pytest

import tokvcr
from tests.support.isolation import clear_active_sessions
from tokvcr import state


class Harness:
    """Opens sessions in `project`, detached from the session that runs this suite.

    `errors` is the marker's parameter. In `env`, a value of None removes a variable.
    Set `blocks_connections` to False if a replay also sends generation requests to the fake server.
    """

    def __init__(self, project, service):
        self.project, self._service = project, service
        self.blocks_connections = True
        self.directory = project.path / "fixtures"

    @contextmanager
    def recording(self, *, errors=False, env=None):
        """Yield a `tokens` that records against the fake server."""
        env = {"FORCE_VCR": "1", **(env or {})}
        with self.connected(env), self._open_session(errors) as tokens:
            yield tokens

    @contextmanager
    def replaying(self, *, errors=False):
        """Yield a `tokens` that replays. Fail on a count request, a connection or an environment change."""
        previous_count, environment, connections = len(self._service.counts), dict(os.environ), []

        def refuse_connection(_, address):
            connections.append(address)
            raise ConnectionRefusedError

        try:
            with pytest.MonkeyPatch.context() as patch, self._open_session(errors) as tokens:
                if self.blocks_connections:
                    patch.setattr(socket.socket, "connect", refuse_connection)
                yield tokens
        finally:
            assert (connections, self._service.counts[previous_count:]) == ([], [])
            assert dict(os.environ) == environment

    def record_then_replay(self):
        """Return both context managers, for running the same assertions in each mode."""
        return self.recording(), self.replaying()

    @contextmanager
    def disabled(self):
        """Run the block as under `enabled=False`, with clients directed to the fake server."""
        with self.connected(), self._open_session(errors=False):
            state.get_current_session().scope.enabled = False
            yield

    @contextmanager
    def connected(self, env=None):
        """Direct every client to the fake server, without opening a session."""
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (self._service.env() | (env or {})).items():
                if value is None:
                    patch.delenv(name, raising=False)
                else:
                    patch.setenv(name, value)
            yield

    def read_fixtures(self):
        return list(map(json.loads, self.read_fixture_texts()))

    def read_fixture_texts(self):
        files = sorted(self.directory.glob("token-count-*.json"))
        return [file.read_text(encoding="utf-8") for file in files]

    def dump_fixtures(self):
        """Return all fixtures as one JSON string, for substring assertions."""
        return json.dumps(self.read_fixtures())

    @contextmanager
    def _open_session(self, errors):
        with pytest.MonkeyPatch.context() as patch:
            clear_active_sessions(patch)
            with tokvcr.use(self.directory) as tokens:
                state.get_current_session().scope.errors = errors
                yield tokens
