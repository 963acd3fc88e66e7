"""A threaded, keep-alive HTTP/1.1 server on a free loopback port."""

import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl, unquote

from tests.support.fake_server.exchange import REQUEST_ID, Reply, Request

_REPLY_HEADERS = {
    "content-type": "application/json",
    "request-id": REQUEST_ID,
    "x-amzn-requestid": REQUEST_ID,
}


# Not http.server.HTTPServer, which does a DNS lookup of its host name when it binds.
class HttpServer(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, respond: Callable[[Request], Reply]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self._connections: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self) -> None:
        # Wakes `serve_forever`, which otherwise notices the shutdown only after its poll interval.
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.shutdown()
        self.server_close()
        for connection in self._connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Tests kill their clients on purpose.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    server: HttpServer

    def do_POST(self) -> None:
        headers = {name.lower(): ",".join(self.headers.get_all(name, ())) for name in self.headers}
        path, _, query = self.path.partition("?")
        request = Request(
            self.command, unquote(path), headers, self._read_content(), query=dict(parse_qsl(query))
        )
        reply = self.server.respond(request)
        content = reply.content
        self.send_response_only(reply.status)
        for name, value in (_REPLY_HEADERS | reply.headers | {"content-length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_CONNECT = do_POST

    def _read_content(self) -> bytes:
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:size])
        self.rfile.readline()
        return b"".join(chunks)

    def log_message(self, format: str, *args: Any) -> None:
        pass
