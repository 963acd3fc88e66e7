"""How the requests of two baselines are paired for a diff."""

import msgspec
import pytest

from tests.unit.test_estimate_policy import build_total, build_usage
from tokvcr.checks.baseline_diff import diff_prompts
from tokvcr.storage.fixture import Fixture

EDIT = ["@ system", "- Be brief.", "+ Be very brief."]


class MemoryStore(dict):
    read = dict.get

    def add_baseline(self, system, questions, **fields):
        keys = [f"{system} {question}" for question in questions]
        for key, question in zip(keys, questions, strict=True):
            request = {"system": system, "messages": [{"role": "user", "content": question}]}
            self[key] = Fixture(
                version=2,
                backend="direct",
                model="model",
                input_tokens=9,
                endpoint="provider",
                prompt=key,
                sketch="",
                request=msgspec.Raw(msgspec.json.encode(request)),
                **fields,
            )
        return build_total([build_usage(key, 9) for key in keys])


@pytest.mark.parametrize("request_count", [1, 2, 30])
def test_one_edit_has_one_diff_whatever_the_number_and_order_of_requests(request_count):
    store, questions = MemoryStore(), [f"Order {index}?" for index in range(request_count)]
    old, new = (
        store.add_baseline("Be brief.", questions),
        store.add_baseline("Be very brief.", questions[::-1]),
    )
    assert diff_prompts(old, new, store) == EDIT


def test_added_request_is_not_paired():
    store = MemoryStore()
    old, new = store.add_baseline("Be brief.", ["Why?"]), store.add_baseline("Be very brief.", ["Hi", "Why?"])
    assert diff_prompts(old, new, store) == [*EDIT, "@ number of requests", "- 1", "+ 2"]


@pytest.mark.parametrize(("lost", "has_beta_change"), [([], True), (["betas"], False)])
def test_betas_that_a_cassette_lost_are_not_a_change(lost, has_beta_change):
    store = MemoryStore()
    old = store.add_baseline("Be brief.", ["Why?"], lost=lost)
    new = store.add_baseline("Be very brief.", ["Why?"], betas=["beta-1"])
    assert ("+ beta-1" in diff_prompts(old, new, store)) is has_beta_change
