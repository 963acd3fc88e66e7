"""Decodes the events of a streamed response: server-sent events, or an AWS event stream."""

import base64
import json
import struct
import zlib
from collections.abc import Iterator

from tokvcr.core.request import Body
from tokvcr.providers.common.streams import split_server_events

# The total length, the length of the headers, and the CRC32 of those two.
_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
# Most events are deltas, which have no usage.
_DELTA_PREFIX = b"event: content_block_delta\n"


def decode_events(content: bytes) -> Iterator[Body]:
    """Yield each event's JSON object, up to where the stream is truncated. Raises `ValueError`."""
    # An AWS event is under 16 MB, so its length starts with a zero byte.
    payloads = (
        _split_aws_events(content)
        if content.startswith(b"\0")
        else split_server_events(content, (_DELTA_PREFIX,))
    )
    for payload in payloads:
        if not payload.startswith(b"{"):
            continue
        event = json.loads(payload)
        # InvokeModel wraps each Messages event.
        if isinstance(encoded := event.get("bytes"), str):
            event = json.loads(base64.b64decode(encoded))
        if isinstance(event, dict):
            yield event


def _split_aws_events(content: bytes) -> Iterator[bytes]:
    offset = 0
    while offset + _PRELUDE.size <= len(content):
        length, headers_length, _ = _PRELUDE.unpack_from(content, offset)
        frame = content[offset : offset + length]
        if len(frame) < length:
            return
        data, checksum = frame[:-_CHECKSUM_BYTES], frame[-_CHECKSUM_BYTES:]
        if len(data) < _PRELUDE.size or zlib.crc32(data) != int.from_bytes(checksum):
            raise ValueError(f"the event at byte {offset:,} has an invalid checksum.")
        yield data[_PRELUDE.size + headers_length :]
        offset += length
