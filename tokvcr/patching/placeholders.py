"""Lets a Stainless client that only replays be constructed without its credentials or endpoint."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

from tokvcr import state
from tokvcr.patching.deferred_init import create_instance, defer_init
from tokvcr.patching.stainless import StainlessSdk

PLACEHOLDER = "tokvcr-unset"


def init_client(
    sdk: StainlessSdk,
    error_type: type[Exception],
    placeholders: Mapping[str, str],
    backend: str,
    original: Any,
    client: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> None:
    """If the constructor `original` raises, pass it the fewest `placeholders` with which it does not.

    It still raises if the project does not count with the provider of `backend`: a test may expect that.
    """
    # `copy()` and `with_options()` pass the placeholders back.
    for name in (*placeholders, "base_url"):
        if PLACEHOLDER in str(kwargs.get(name)):
            del kwargs[name]

    def create_client() -> Any:
        http_client = sdk.get_http_client(client)
        return create_instance(type(client), original, *args, **kwargs | {"http_client": http_client})

    try:
        original(client, *args, **kwargs)
    except (ValueError, error_type) as error:
        is_enabled = (handler := state.get_handler()) and handler.is_adopted(backend)
        missing = [name for name in placeholders if not kwargs.get(name)] if is_enabled else []
        for names in (names for size in range(len(missing)) for names in combinations(missing, size + 1)):
            try:
                original(client, *args, **kwargs | {name: placeholders[name] for name in names})
            except TypeError, ValueError, error_type:
                continue
            defer_init(client, create_client)
            return
        raise error from error.__cause__
