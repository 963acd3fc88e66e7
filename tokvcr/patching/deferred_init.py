"""Defers a client's real construction, which needs settings or credentials, until it sends a request."""

from collections.abc import Callable
from typing import Any

_FACTORY_ATTRIBUTE = "_tokvcr_factory"


def defer_init(client: Any, factory: Callable[[], Any]) -> None:
    """Mark `client` as a placeholder for the client that `factory` returns."""
    vars(client)[_FACTORY_ATTRIBUTE] = factory


def get_factory(client: Any) -> Any:
    """Return `None` unless `client` is a placeholder."""
    return vars(client).get(_FACTORY_ATTRIBUTE)


def finish_init(client: Any) -> None:
    """Construct a placeholder's real client now, or raise what its constructor does."""
    if factory := vars(client).get(_FACTORY_ATTRIBUTE):
        copy_state(client, factory())


def copy_state(client: Any, real_client: Any) -> None:
    # One update, since another thread may be using `client`.
    vars(client).update(vars(real_client))
    vars(client).pop(_FACTORY_ATTRIBUTE, None)


def create_instance(client_type: type, init: Callable[..., None], /, *args: Any, **kwargs: Any) -> Any:
    """Construct `client_type` with `init`, bypassing the patch and any subclass's `__init__`."""
    client: Any = object.__new__(client_type)
    init(client, *args, **kwargs)
    return client
