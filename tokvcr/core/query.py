"""Selects the query parameters that belong in a key."""

import re
from collections.abc import Iterable
from urllib.parse import parse_qsl

type Query = tuple[tuple[str, str], ...]

# API versions, Google's system parameters and credentials. Keys depend on this pattern: do not change it.
_UNKEYED_NAME_PATTERN = re.compile(
    r"\$.*|alt|(?:api|anthropic)[-_]?version|x-amz-.*|x-goog-.*|code|sig|auth|jwt|(?:.*[-_])?key"
    r"|.*(?:apikey|token|secret|password|signature|credentials?|authorization)",
    re.IGNORECASE,
)


def parse_query(url: str) -> list[tuple[str, str]]:
    return parse_qsl(url.partition("?")[2], keep_blank_values=True) if "?" in url else []


def is_keyed(name: str, value: str) -> bool:
    return (name, value) != ("beta", "true") and not _UNKEYED_NAME_PATTERN.fullmatch(name)


def select_keyed(parameters: Iterable[tuple[str, str]]) -> Query:
    """Return the value of `CountRequest.query` for `parameters`."""
    return tuple(sorted(parameter for parameter in parameters if is_keyed(*parameter)))


def select_unkeyed(parameters: Iterable[tuple[str, str]]) -> Query:
    return tuple(parameter for parameter in parameters if not is_keyed(*parameter))
