"""The messages that child processes and xdist workers send to their parent, as MessagePack."""

import msgspec
from msgspec import Struct

from tokvcr.core.request import CountRequest
from tokvcr.engine.ipc import EventQueue
from tokvcr.engine.run_results import RunResults
from tokvcr.normalization.path_roots import PathRoots
from tokvcr.text.decoding import escape_surrogates


class FailureEvent(Struct, tag=True):
    kind: str
    message: str


class CheckEvent(Struct, tag=True):
    check_id: str
    message: str | None


class KeysEvent(Struct, tag=True):
    keys: set[str]


class CountEvent(Struct, tag=True, kw_only=True):
    key: str
    prompt: str
    # The body is in `snapshot`. Headers are omitted, because they may contain credentials.
    request: CountRequest
    snapshot: bytes
    recorded: bool


class GenerationEvent(Struct, tag=True, kw_only=True):
    """A tracked request. As in `CountEvent`, nothing that may contain credentials is included."""

    request: CountRequest
    snapshot: bytes
    # The `region`, `project`, `platform` and `third_party_host` of its `ClientConfig`.
    location: tuple[str | None, str | None, str | None, str | None]
    max_tokens: int | None
    path_roots: PathRoots
    is_counted: bool


class UntrackedEvent(Struct, tag=True):
    reason: str


type Event = (
    FailureEvent | CheckEvent | KeysEvent | CountEvent | GenerationEvent | UntrackedEvent | RunResults
)


def decode_event(payload: bytes) -> Event:
    event: Event = msgspec.msgpack.decode(payload, type=Event)
    return event


class EventSink:
    """Sends the events of a child process."""

    def __init__(self, queue: EventQueue) -> None:
        self._queue = queue

    def post(self, event: Event) -> None:
        self._queue.put(msgspec.msgpack.encode(event))

    def post_failure(self, kind: str, message: str) -> None:
        self.post(FailureEvent(kind, escape_surrogates(message)))

    def post_check(self, check_id: str, message: str | None) -> None:
        self.post(CheckEvent(check_id, message and escape_surrogates(message)))

    def post_keys(self, keys: set[str]) -> None:
        self.post(KeysEvent(keys))
