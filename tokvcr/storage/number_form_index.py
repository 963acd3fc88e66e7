"""The number forms of the stored requests. They only propose requests: a match still needs an exact key."""

import re
from collections.abc import Iterator
from contextlib import suppress

from tokvcr.errors import StoreError
from tokvcr.normalization.number_forms import NumberForm, list_number_forms
from tokvcr.storage.fixture import Fixture
from tokvcr.storage.request_copy import join_lines
from tokvcr.storage.store import Store

# An integral float, an exponent, an integer of 22 digits, or an integer key.
_FORM_PATTERN = re.compile(rb'\d(?:\.0[,\]}]|e\+?\d+[,\]}]|\d{21}|":)')


def list_stored_forms(fixture: Fixture) -> tuple[NumberForm, ...]:
    if fixture.number_forms or not _FORM_PATTERN.search(fixture.request):
        return fixture.number_forms
    return list_number_forms(join_lines(fixture.decode_request()))


def iter_form_batches(store: Store) -> Iterator[set[tuple[NumberForm, ...]]]:
    """Yield the forms that are indexed already. If resumed, index the new fixtures and yield theirs."""
    yield (known := store.number_forms.copy())
    keys = set(store.list_keys()) - store.indexed_keys
    for key in keys:
        # An unreadable fixture is an error only for its own request.
        with suppress(StoreError):
            if (fixture := store.read(key)) and (forms := list_stored_forms(fixture)):
                store.number_forms.add(forms)
    store.indexed_keys |= keys
    yield store.number_forms - known
