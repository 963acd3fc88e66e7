"""Isolates a test and its child processes from real credentials and from the network."""

import os
from pathlib import Path

import pytest

from tests.support.connection_recorder import ConnectionRecorder
from tests.support.environment import METADATA_OFF, remove_provider_variables
from tests.support.guard import network_guard

GUARD_DIRECTORY = Path(network_guard.__file__).parent


def clear_active_sessions(patch: pytest.MonkeyPatch) -> None:
    """Detach from the session that runs this suite, and from the controller's run in an xdist worker."""
    patch.setattr("tokvcr.state.sessions", [])
    patch.setattr("tokvcr.state._inherited", [])


class Isolation:
    def __init__(self, directory: Path, grpc_proxy: ConnectionRecorder) -> None:
        home = directory / "home"
        home.mkdir()
        self._log = directory / "refused.log"
        self._log.touch()
        self._grpc_proxy = grpc_proxy
        self.variables = {
            "HOME": str(home),
            "USERPROFILE": str(home),
            "PYTHONPATH": str(GUARD_DIRECTORY),
            network_guard.LOG_VARIABLE: str(self._log),
            # gRPC opens its sockets in C, which bypasses the guard.
            **grpc_proxy.as_grpc_proxy(),
            **METADATA_OFF,
            # No test uses TLS, and loading the CA bundle is most of the cost of constructing a client.
            "SSL_CERT_DIR": str(home),
        }

    def scrub(self, patch: pytest.MonkeyPatch) -> None:
        provider_variables = os.environ.keys() - remove_provider_variables(os.environ).keys()
        for name in provider_variables | {
            "FORCE_VCR",
            "TOKVCR_RUN",
            "MAX_THINKING_TOKENS",
            "XDG_CONFIG_HOME",
            "SSL_CERT_FILE",
        }:
            patch.delenv(name, raising=False)
        for name, value in self.variables.items():
            patch.setenv(name, value)

    def take_refused(self) -> list[str]:
        """Return and clear the destinations that were refused in this process or a child."""
        refused = self._log.read_text(encoding="utf-8").splitlines() + self._grpc_proxy.seen
        if refused:
            self._log.write_text("")
            self._grpc_proxy.seen.clear()
        return refused

    def assert_nothing_refused(self) -> None:
        if refused := self.take_refused():
            pytest.fail(f"Tests may reach only loopback, but tried: {', '.join(dict.fromkeys(refused))}")
