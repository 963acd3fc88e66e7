"""A loopback server for requests that must never be made."""

import socket
import threading
from contextlib import suppress
from itertools import takewhile
from typing import Self

_NOT_FOUND = b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


class ConnectionRecorder:
    """Appends "METHOD path" to `seen` for each request, and responds with HTTP 404."""

    def __init__(self) -> None:
        self.seen: list[str] = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def as_metadata_server(self) -> dict[str, str]:
        """Return the variables that route AWS and Google instance metadata queries to this server."""
        google = dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), self._address)
        return google | {"AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{self._address}"}

    def as_grpc_proxy(self) -> dict[str, str]:
        """Return the variables that route non-loopback gRPC connections here, without a DNS lookup."""
        return {"grpc_proxy": f"http://{self._address}", "no_grpc_proxy": "127.0.0.1,localhost"}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Wakes the thread that is blocked in accept().
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept_connections(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._record_request, args=(connection,), daemon=True).start()

    def _record_request(self, connection: socket.socket) -> None:
        with suppress(OSError), connection, connection.makefile(encoding="latin-1") as stream:
            if header_lines := list(takewhile(str.strip, stream)):
                self.seen.append(header_lines[0].rpartition(" ")[0])
                connection.sendall(_NOT_FOUND)
