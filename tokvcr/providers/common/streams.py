"""Splits a stream of server-sent events."""

import re
from collections.abc import Iterator


def split_server_events(content: bytes, skipped_prefixes: tuple[bytes, ...] = ()) -> Iterator[bytes]:
    """Yield the data of each event that does not start with one of `skipped_prefixes`."""
    # An event is complete only after a blank line.
    *events, last_event = content.replace(b"\r\n", b"\n").split(b"\n\n")
    # Some recorders strip the final blank line.
    if last_event.rstrip().endswith(b"}") and last_event.count(b"{") == last_event.count(b"}"):
        events.append(last_event)
    for event in events:
        if not event.startswith(skipped_prefixes):
            yield b"\n".join(re.findall(rb"^data: ?(.*)", event, re.MULTILINE))
