"""Collects requests at the lowest layer of each HTTP and gRPC library, below all user code."""

import re
from collections import namedtuple
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from tokvcr import state
from tokvcr.manifests import GENERATION_MARKERS, UNTRACKED_ENDPOINTS, URL_MARKERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Header names are in lower case.
WireRequest = namedtuple("WireRequest", "url headers content")


class DryRunStop(BaseException):
    """Ends a dry run before it connects. Not an `Exception`, so that nothing retries it."""


class Capture:
    """A context manager that collects the requests that are sent while interception is bypassed."""

    # Set by `integrations.passthrough`, whose requests a mock or a cassette may answer.
    is_passthrough = uses_cassettes = has_http_request = False

    def __init__(self, *, is_dry_run: bool = False) -> None:
        self.is_dry_run = is_dry_run
        self.requests: list[WireRequest] = []

    def __enter__(self) -> Capture:
        self._token = _current_capture.set(self)
        return self

    def __exit__(self, *exception_info: object) -> None:
        _current_capture.reset(self._token)

    def add_request(self, request: WireRequest) -> None:
        self.requests.append(request)
        if (urls := _captured_urls.get()) is not None:
            urls.append(request.url)
        if self.is_dry_run:
            raise DryRunStop


_current_capture: ContextVar[Capture | None] = ContextVar("tokvcr.capture", default=None)
_captured_urls: ContextVar[list[str] | None] = ContextVar("tokvcr.captured_urls", default=None)
# The innermost `integrations.generations.Generation`.
current_generation: ContextVar[Any] = ContextVar("tokvcr.generation", default=None)


def get_capture() -> Capture | None:
    return _current_capture.get() if state.bypass_interception.get() else None


def get_passthrough() -> Capture | None:
    capture = get_capture()
    return capture if capture and capture.is_passthrough else None


def get_generation() -> Any:
    """Return the generation call that is being sent, or `None`. A task may outlive the one it inherited."""
    generation = current_generation.get()
    return generation if generation and generation.is_active and not state.bypass_interception.get() else None


@contextmanager
def bypass_interception() -> Iterator[None]:
    """Send the block's requests to the service, past tokvcr's patches and any cassette."""
    token = state.bypass_interception.set(True)
    try:
        yield
    finally:
        state.bypass_interception.reset(token)


@contextmanager
def collect_captured_urls(urls: list[str]) -> Iterator[None]:
    """Append to `urls` the URL of each request that any `Capture` inside the block collects."""
    token = _captured_urls.set(urls)
    try:
        yield
    finally:
        _captured_urls.reset(token)


def normalize_headers(items: Iterable[tuple[Any, Any]]) -> dict[str, str]:
    """Lowercase the names, and join the values of a repeated name."""
    headers: dict[str, str] = {}
    for name, value in items:
        name = (name.decode("latin-1") if isinstance(name, bytes) else str(name)).lower()
        value = value.decode("latin-1") if isinstance(value, bytes) else str(value)
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def is_count_url(url: object) -> bool:
    """Prefilter `url` for `registry.match_request`, without importing a provider."""
    if isinstance(url, str):
        # Every HTTP request runs this loop, which is faster than `any`.
        for marker in URL_MARKERS:
            if marker in url:
                return True
    return False


def is_generation_url(url: object) -> bool:
    """Prefilter `url` for `registry.match_generation` and `UNTRACKED_ENDPOINTS`."""
    return (
        isinstance(url, str)
        and _compile_generation_pattern().search(url) is not None
        and not is_count_url(url)
    )


@cache
def _compile_generation_pattern() -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, (*GENERATION_MARKERS, *UNTRACKED_ENDPOINTS))))
