"""Restores the key orders that stored requests have, for a request whose client lost its own."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from tokvcr.core.request import Body, CountRequest
from tokvcr.errors import StoreError
from tokvcr.storage.store import Store

# The keys of each JSON object in order, by their set.
type KeyOrders = dict[frozenset[str], tuple[str, ...]]

# By store and backend, then by fixture key. A key determines the orders, so an entry is never stale.
_indexes: WeakKeyDictionary[Store, dict[str, dict[str, KeyOrders]]] = WeakKeyDictionary()


def iter_reordered_bodies(request: CountRequest, store: Store) -> Iterator[Body]:
    """Yield `request.body` in each distinct order that a fixture of its backend suggests."""
    index = _indexes.setdefault(store, {}).setdefault(request.backend, {})
    own_orders, seen = _collect_orders(request.body, {}), set()
    for key in store.list_keys():
        if key not in index:
            index[key] = _read_orders(store, key, request.backend)
        orders = index[key]
        if orders and (signature := tuple(orders.get(*item) for item in own_orders.items())) not in seen:
            seen.add(signature)
            yield _reorder(request.body, orders)


def _read_orders(store: Store, key: str, backend: str) -> KeyOrders:
    # An unreadable fixture is an error only for its own request.
    with suppress(StoreError):
        if (
            (header := store.read_response(key))
            and header.backend == backend
            and (fixture := store.read(key))
        ):
            return _collect_orders(fixture.decode_request(), {})
    return {}


def _collect_orders(value: Any, orders: KeyOrders) -> KeyOrders:
    if isinstance(value, dict):
        orders[frozenset(value)] = tuple(value)
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _collect_orders(item, orders)
    return orders


def _reorder(value: Any, orders: KeyOrders) -> Any:
    if isinstance(value, dict):
        return {name: _reorder(value[name], orders) for name in orders.get(frozenset(value), value)}
    return [_reorder(item, orders) for item in value] if isinstance(value, list) else value
