"""A generation request as tracking saw it, before it is measured."""

from msgspec import Struct

from tokvcr.core.calls import ClientConfig
from tokvcr.engine.measurement import RetainedRequest
from tokvcr.normalization.path_roots import PathRoots


class TrackedRequest(Struct, frozen=True):
    request: RetainedRequest
    config: ClientConfig
    max_tokens: int | None
    # As of the call: the working directory may change before the request is measured.
    path_roots: PathRoots
    # True if a `watch()` block in a child process has reported its count.
    is_counted: bool = False
