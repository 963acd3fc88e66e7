"""A loopback HTTP server that replays and records counts for clients that tokvcr cannot patch."""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager

from tokvcr.engine.server_delegation import register_server
from tokvcr.engine.session import Session
from tokvcr.errors import SettingsError
from tokvcr.server.application import Application
from tokvcr.server.environment import RunningServer, check_recording_environment, describe_server
from tokvcr.server.forwarding import Forwarder
from tokvcr.server.listener import serve_in_background

_HOST = "127.0.0.1"


@contextmanager
def start_server(session: Session, *, port: int = 0, upstream: str | None = None) -> Iterator[RunningServer]:
    """Serve on a background thread. Counts, misses and errors are recorded on the scope of `session`.

    A `port` of 0 selects a free one. Requests other than counts are forwarded to the base URL `upstream`.
    """
    with _create_socket(port) as listener:
        port = listener.getsockname()[1]
        check_recording_environment(session, port)
        forwarder = None if upstream is None else Forwarder(upstream, port)
        with (
            register_server(session, port),
            closing(Application(session, forwarder)) as application,
            serve_in_background(application, listener),
        ):
            yield describe_server(f"http://{_HOST}:{port}", keeps_credentials=forwarder is not None)


def _create_socket(port: int) -> socket.socket:
    if type(port) is not int or not 0 <= port <= 65535:
        raise SettingsError(f"port must be an integer from 0 to 65535, not {port!r}.")
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        raise SettingsError(
            f"Cannot listen on port {port}: {error.strerror}. Use another port, or 0 for a free one."
        ) from None
    # Headers and body are separate writes, which Nagle's algorithm would delay.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
