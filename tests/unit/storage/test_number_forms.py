"""Python and JavaScript share a fixture, although they write numbers and integer keys differently."""

import json
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.unit.samples import build_request, create_recorder
from tokvcr.core.request import CountResponse
from tokvcr.errors import StoreError
from tokvcr.normalization.number_forms import apply_number_forms, list_number_forms, to_javascript_form
from tokvcr.storage import lookup

# What `json.dumps` writes, and what `JSON.stringify` in Node.js 26 writes for the same value.
SPELLINGS = [
    ("1.0", "1"),
    ("-0.0", "0"),
    ("[0.0, 2, 0.5, -3.0]", "[0,2,0.5,-3]"),
    ("1e-07", "1e-7"),
    ("1e+16", "10000000000000000"),
    ("1.2345678901234567e+20", "123456789012345670000"),
    ("1e+21", "1e+21"),
    ("1000000000000000000000", "1e+21"),
    ('{"b": "x", "10": "y", "2": "z", "02": "w"}', '{"2":"z","10":"y","b":"x","02":"w"}'),
    ('{"b": 1.0, "404": {"a": 2, "0": 3.0}}', '{"404":{"0":3,"a":2},"b":1}'),
]


def build_python_request(value):
    schema = {"type": "object", "default": json.loads(value)}
    return build_request(f"Order {uuid.uuid4()}\nis late", tools=[{"name": "find", "input_schema": schema}])


def build_server_request(value):
    return replace(build_python_request(value), number_form_lost=True)


def find_tokens(recorder, request):
    fixture = recorder.find(request).fixture
    return fixture and fixture.input_tokens


@pytest.mark.parametrize("store_requests", [True, False])
@pytest.mark.parametrize("recorded_index", [0, 1], ids=["python-records", "javascript-records"])
@pytest.mark.parametrize(("python", "javascript"), SPELLINGS)
def test_languages_share_a_fixture(tmp_path, python, javascript, recorded_index, store_requests):
    requests = [build_python_request(python), build_server_request(javascript)]
    recorder = create_recorder(tmp_path, store_requests=store_requests)
    key = recorder.add(requests[recorded_index], CountResponse(41)).key

    assert [create_recorder(tmp_path).find(request).key for request in requests] == [key, key]
    assert recorder.store.list_keys() == [key]


@pytest.mark.parametrize("values", [("1.0", "1"), ("1", "1.0")])
def test_python_requests_keep_their_own_fixtures(tmp_path, values):
    recorder, tokens = create_recorder(tmp_path), {"1.0": 43, "1": 41}
    for value in values:
        assert find_tokens(recorder, build_python_request(value)) is None
        recorder.add(build_python_request(value), CountResponse(tokens[value]))
        # Caches an alias, which must answer neither Python nor a request whose exact key is recorded later.
        assert find_tokens(recorder, build_server_request("1")) == (43 if value == values[0] == "1.0" else 41)

    assert {value: find_tokens(recorder, build_python_request(value)) for value in values} == tokens


@pytest.mark.parametrize(
    ("python", "other"),
    [
        ("1.0", "2"),
        ("1.0", "true"),
        ("1.0", '"1"'),
        ("-0.0", "5"),
        ("9007199254740992.0", "9007199254740993"),
        ('{"a": 1.0, "b": 1}', '{"b": 1, "a": 1}'),
        ('{"a": 1, "b": 1, "2": 1}', '{"2": 1, "b": 1, "a": 1}'),
        # A client that writes `1.0` has not lost the form.
        ("1", "1.0"),
        ("[1.0, 2.0]", "[1.0, 2]"),
    ],
)
def test_other_differences_are_a_miss(tmp_path, python, other):
    recorder = create_recorder(tmp_path)
    recorder.add(build_python_request(python), CountResponse(41))

    assert find_tokens(recorder, build_server_request(other)) is None


def test_highest_count_of_several_forms_wins(tmp_path):
    recorder = create_recorder(tmp_path)
    for value, tokens in {"[1.0, 2]": 43, "[1.0, 2.0]": 45, "[1, 2.0]": 44}.items():
        recorder.add(build_python_request(value), CountResponse(tokens))

    assert find_tokens(recorder, build_server_request("[1, 2]")) == 45


def test_float_under_a_masked_key(tmp_path):
    recorder = create_recorder(tmp_path)
    recorder.add(build_python_request(json.dumps({"a": 1, str(uuid.uuid4()): 1.0})), CountResponse(41))

    assert find_tokens(recorder, build_server_request(json.dumps({"a": 1, str(uuid.uuid4()): 1}))) == 41


def test_fixture_without_new_fields_matches_beside_a_corrupt_one(tmp_path):
    key = create_recorder(tmp_path).add(build_python_request("1.0"), CountResponse(41)).key
    (tmp_path / f"token-count-{'0' * 40}.json").write_text("{")

    stored = json.loads((tmp_path / f"token-count-{key}.json").read_bytes())
    assert stored.keys().isdisjoint({"lost", "number_forms"})
    assert find_tokens(create_recorder(tmp_path), build_server_request("1")) == 41


def test_repeated_alias_hit_dehydrates_once_and_reads_no_file(tmp_path, monkeypatch):
    recorder, calls, dehydrate = create_recorder(tmp_path), [], lookup.dehydrate
    recorder.add(build_python_request("1.0"), CountResponse(41))
    recorder.find(build_server_request("1"))
    monkeypatch.setattr(lookup, "dehydrate", lambda *arguments: calls.append(1) or dehydrate(*arguments))
    monkeypatch.setattr(recorder.store, "read_file", None)

    assert find_tokens(recorder, build_server_request("1")) == 41
    assert calls == [1]


def test_refresh_keeps_the_server_flag_and_checksum_covers_it(tmp_path):
    key = create_recorder(tmp_path).add(build_server_request("1"), CountResponse(41)).key
    recorder = create_recorder(tmp_path, recording=True, refresh=True)
    recorder.record(recorder.lookup_or_miss(build_python_request("1")), CountResponse(500))
    assert find_tokens(create_recorder(tmp_path), build_python_request("1.0")) == 500

    path = tmp_path / f"token-count-{key}.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"lost": []}))
    with pytest.raises(StoreError, match="checksum"):
        create_recorder(tmp_path).find(build_python_request("1"))


NUMBERS = st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([1.0, 10**21])
KEYS = st.sampled_from(["a", "b", "", "0", "7", "10", "-1", "4294967295"])
VALUES = st.recursive(NUMBERS | st.booleans(), lambda item: st.lists(item) | st.dictionaries(KEYS, item))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.dictionaries(KEYS, VALUES))
def test_number_forms_reverse_the_javascript_form(body):
    converted = to_javascript_form(body)

    assert list_number_forms(converted) == ()
    assert json.dumps(apply_number_forms(converted, list_number_forms(body))) == json.dumps(body)


def test_form_recorded_after_the_first_lookup_is_found(tmp_path):
    server = create_recorder(tmp_path)
    for python, javascript in (("1.0", "1"), ("[2.0]", "[2]")):
        assert find_tokens(server, build_server_request(javascript)) is None
        create_recorder(tmp_path).add(build_python_request(python), CountResponse(41))
        assert find_tokens(server, build_server_request(javascript)) == 41
