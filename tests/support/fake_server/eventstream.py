"""AWS's binary framing for streamed replies."""

import json
import struct
from collections.abc import Iterable
from zlib import crc32

from tests.support.fake_server.exchange import Json, Reply

_STRING_HEADER_TYPE = 7


def build_reply(events: Iterable[tuple[str, Json]]) -> Reply:
    frames = b"".join(_encode_frame(name, payload) for name, payload in events)
    return Reply(200, frames, {"content-type": "application/vnd.amazon.eventstream"})


def _encode_frame(name: str, payload: Json) -> bytes:
    fields = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(key)])
        + key.encode()
        + struct.pack(">BH", _STRING_HEADER_TYPE, len(value))
        + value.encode()
        for key, value in fields.items()
    )
    content = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(content), len(headers))
    return _append_checksum(_append_checksum(prelude) + headers + content)


def _append_checksum(data: bytes) -> bytes:
    return data + struct.pack(">I", crc32(data))
