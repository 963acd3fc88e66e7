"""A count request and its response, in a form that is independent of the backend."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from msgspec import Struct

type Body = dict[str, Any]
# Returns the token count of each request.
type BatchCounter = Callable[[list[CountRequest]], list[int]]

_COUNTING_BETA = "token-counting-2024-11-01"
_TRANSIENT_ERROR_PATTERN = re.compile(
    r"credit balance|usage limit|spend(?:ing)?[ -](?:limit|cap)|billing (?:is|account)|billing_error|quota"
    r"|billing hard limit|user location|not available in your country|unknown request url"
    r"|throttl|expiredtoken|unrecognizedclient|signature(?:exception|doesnotmatch)|accessdenied|api key",
    re.IGNORECASE,
)


class CountRequest(Struct):
    """`backend` and `api` are names in the registry. The default `api` is that of format 1 fixtures."""

    backend: str
    model: str
    body: Body
    betas: tuple[str, ...] = ()
    api: str = "messages"
    # Query parameters that the service reads, sorted. They are part of the key.
    query: tuple[tuple[str, str], ...] = ()
    # Headers that select an account or workspace. They are sent, and are not part of the key.
    headers: tuple[tuple[str, str], ...] = ()
    # Set for an imported request whose recorder may have reordered JSON keys. It matches in any order.
    key_order_lost: bool = False
    # Set for a request from another language, which may write `1.0` as `1` and move integer-like keys first.
    number_form_lost: bool = False
    # Set for an imported generation whose recorder dropped the beta header. It matches with any betas.
    betas_lost: bool = False
    # Set by `Recorder.find_usage`. A usage fixture never shares a key with a count.
    is_usage: bool = False


class ApiError(Struct):
    status: int
    type: str
    message: str

    @property
    def is_deterministic(self) -> bool:
        """Whether the request alone causes this error, whatever the account or the time."""
        return self.status in (400, 404, 413) and not _TRANSIENT_ERROR_PATTERN.search(
            f"{self.type} {self.message}"
        )

    def __str__(self) -> str:
        return f"{self.status} {self.type}: {self.message}" if self.type else f"{self.status}: {self.message}"


class TokenUsage(Struct, frozen=True, omit_defaults=True):
    """The tokens that a generation was billed for. `input` includes cache reads and writes."""

    input: int
    output: int | None = None
    cache_read: int = 0
    cache_write: int = 0

    @property
    def cached(self) -> int:
        return self.cache_read + self.cache_write


class CountResponse(Struct):
    """At most one of `input_tokens`, `refusal` and `resolves_to` (an inference profile's model) is set."""

    input_tokens: int | None = None
    api_error: ApiError | None = None
    resolves_to: str | None = None
    # The response's fields other than the count.
    extra: Body = {}
    custom_endpoint: bool = False
    usage: TokenUsage | None = None


class TokenChange(NamedTuple):
    """The estimated difference in tokens between two requests."""

    tokens: int
    # The upper bound on the real difference, unless `has_unknown_size`.
    max_tokens: int
    # Whether content or an option changed whose cost only the service knows.
    has_unknown_size: bool = False


def normalize_betas(*groups: str | Iterable[str] | None) -> tuple[str, ...]:
    """Merge headers and lists of betas, except the beta that only enables the count endpoint."""
    if not any(groups):
        return ()
    joined = ",".join(group if isinstance(group, str) else ",".join(group) for group in groups if group)
    return tuple(sorted({beta.strip() for beta in joined.split(",")} - {"", _COUNTING_BETA}))
