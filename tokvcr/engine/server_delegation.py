"""Lets a Python process recognize the replay servers that it may send a count to while recording."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from tokvcr.engine.session import Session

# A JSON object that maps the port of each server to the event queue of its run.
SERVERS_VARIABLE = "TOKVCR_SERVERS"


@contextmanager
def register_server(session: Session, port: int) -> Iterator[None]:
    _write_servers(_read_servers() | {str(port): session.event_queue.path})
    try:
        yield
    finally:
        _write_servers({other: path for other, path in _read_servers().items() if other != str(port)})


def find_server_run(urls: Iterable[str]) -> str | None:
    """Return the event queue of the replay server that one of `urls` points to, if any."""
    servers = _read_servers()
    return next(filter(None, (servers.get(str(get_loopback_port(url))) for url in urls)), None)


def get_loopback_port(url: str) -> int | None:
    """Return `None` unless `url` is a loopback URL with an explicit port."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname in ("127.0.0.1", "localhost"):
            return parts.port
    return None


def _read_servers() -> dict[str, str]:
    servers: dict[str, str] = json.loads(os.environ.get(SERVERS_VARIABLE) or "{}")
    return servers


def _write_servers(servers: dict[str, str]) -> None:
    if servers:
        os.environ[SERVERS_VARIABLE] = json.dumps(servers)
    else:
        os.environ.pop(SERVERS_VARIABLE, None)
