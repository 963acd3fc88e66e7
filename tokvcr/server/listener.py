"""Runs an ASGI application on uvicorn, in a thread. The only module that needs the `server` extra."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, cast

from tokvcr.errors import SettingsError
from tokvcr.server.application import Application

try:
    import uvicorn
    from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
except ModuleNotFoundError as error:
    raise SettingsError(
        f"The replay server needs the {error.name} package. Install the extra: tokvcr[server]"
    ) from None

_HTTP2_PREFACE = b"PRI * HTTP/2.0"
# Longer than that of the clients' pools, so that none reuses a connection as it closes.
_KEEP_ALIVE_SECONDS = 3600


class _Config(uvicorn.Config):
    def configure_logging(self) -> None:
        """The loggers are global, and the application under test may also run on uvicorn."""


class _Protocol(HttpToolsProtocol):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # A query string may contain a key.
        self.access_log = False
        self._has_received_data = False

    def data_received(self, data: bytes | memoryview) -> None:
        if not self._has_received_data and data[: len(_HTTP2_PREFACE)] == _HTTP2_PREFACE:
            cast(Application, self.config.app).report_http2_client()
            self.transport.close()
            return
        self._has_received_data = True
        super().data_received(data)


class _Server(uvicorn.Server):
    """Stops without polling: that delays each test, and never ends under a frozen clock."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.ready: Future[None] = Future()
        self.stop_requested: Future[None] = Future()

    def run_until_stopped(self, listener: socket.socket) -> None:
        try:
            asyncio.run(self.serve([listener]), loop_factory=asyncio.SelectorEventLoop)
        except BaseException as error:
            if self.ready.done():
                raise
            self.ready.set_exception(error)

    async def main_loop(self) -> None:
        self.ready.set_result(None)
        await asyncio.wrap_future(self.stop_requested)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
            server.abort_clients()
        # A recording in progress still writes its fixture, or reports its error.
        await asyncio.gather(*self.server_state.tasks)


@contextmanager
def serve_in_background(application: Application, listener: socket.socket) -> Iterator[None]:
    config = _Config(
        application,
        interface="asgi3",
        http=_Protocol,
        ws="none",
        lifespan="off",
        workers=1,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    server = _Server(config)
    thread = threading.Thread(
        target=server.run_until_stopped, args=[listener], name="tokvcr-server", daemon=True
    )
    thread.start()
    try:
        server.ready.result()
        yield
    finally:
        server.stop_requested.set_result(None)
        thread.join()
