import json

import pytest

from tests.support.toy_provider import PROVIDER
from tokvcr.core.request import CountRequest
from tokvcr.errors import UncountableError

REQUEST = CountRequest("toy", "toy-1", {"lines": ["a b"]}, api="lines")


@pytest.mark.parametrize(
    ("sent_bodies", "expected"),
    [
        ([], None),
        ([{"grant_type": "refresh"}], None),
        ([{"model": "toy-1", "lines": ["a b"]}, {"grant_type": "refresh"}], []),
        ([{"model": "toy-2", "lines": ["a b"]}], ["model differs"]),
        ([{"model": "toy-1", "lines": ["a b"], "style": "long"}], ["body field 'style' differs"]),
    ],
)
def test_list_differences_compares_the_last_count(sent_bodies, expected):
    captured = [("/toy/count_tokens", {}, json.dumps(body).encode()) for body in sent_bodies]
    assert PROVIDER.backends["toy"].list_differences(REQUEST, captured) == expected


def test_estimated_change_has_unknown_size_unless_the_bodies_are_equal():
    assert PROVIDER.estimate_change("toy-1", REQUEST.body, REQUEST.body) == (0, 0, False)
    assert PROVIDER.estimate_change("toy-1", REQUEST.body, {"lines": ["c"]}) == (-1, -1, True)


def test_fallback_is_unsupported():
    with pytest.raises(UncountableError, match=r"toy backend .* does not support fallback=True"):
        PROVIDER.build_fallback_requests(REQUEST, REQUEST, True, None)
