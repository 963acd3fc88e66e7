import contextlib
import datetime
import json
import re
import string
from collections import defaultdict

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.unit.samples import LINUX, SETTINGS, build_request, compute_key, create_recorder, mask_content
from tokvcr.core.request import CountResponse
from tokvcr.normalization import canonical_json
from tokvcr.normalization.dehydration import dehydrate
from tokvcr.normalization.rules import apply_rules
from tokvcr.normalization.scanning import iter_matches, translate

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=80)

uuids = st.uuids(version=4)
moments = st.datetimes(datetime.datetime(1970, 1, 1), datetime.datetime(2200, 1, 1))
letters = string.ascii_letters + string.digits
KINDS = [
    uuids.map(str),
    uuids.map(lambda uuid: str(uuid).upper()).filter(str.isupper),
    uuids.map(lambda uuid: uuid.hex).filter(str.islower),
    st.text(letters, min_size=21, max_size=21).map("toolu_01Z{}".format),
    *(
        moments.map(form.format)
        for form in ("{:%Y-%m-%d}", "{0:%A}, {0.month}/{0.day}/{0.year}", "{:%Y-%m-%dT%H:%M:%S.%f}")
    ),
    st.from_regex(
        r"/tmp/(tmp[a-z0-9_]{5}1k2|pytest-of-[a-z]{1,8}/pytest-[0-9]{1,3}/test_[a-z]{1,9}0)", fullmatch=True
    ),
]
any_text = st.text(
    st.characters() | st.characters(categories=["Cs"]) | st.sampled_from('\\"\n\f\b\x01\x02\x03⟦⟧')
)
# Text whose ends cannot merge with an adjacent value.
separators = st.tuples(
    st.sampled_from(['"', ")", "\n", "; ", "。"]), any_text, st.sampled_from('(\n\t\f"：')
).map("".join)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=8,
)


def has_no_masked_values(request):
    return not dehydrate(request, SETTINGS, LINUX).summarize_masked_values()


@seeded
@given(st.lists(st.one_of(st.tuples(separators, kind, kind) for kind in KINDS), min_size=1, max_size=5))
def test_another_value_of_the_same_format_keeps_the_key(pieces):
    one = "".join(between + value for between, value, _ in pieces)
    other = "".join(between + value for between, _, value in pieces)
    assert compute_key(one) == compute_key(other)


@seeded
@given(separators, st.one_of(KINDS), separators, any_text, st.data())
def test_any_other_edit_changes_the_key(before, value, after, inserted, data):
    start = data.draw(st.integers(0, len(before) - 1))
    edited = before[:start] + inserted + before[data.draw(st.integers(start, len(before) - 1)) :]
    assume(
        edited != before
        and has_no_masked_values(build_request(edited))
        and has_no_masked_values(build_request(before))
    )
    assert compute_key(edited + value + after) != compute_key(before + value + after)


@seeded
@given(json_values, json_values)
def test_requests_share_a_key_only_if_they_are_the_same_json(one, other):
    requests = build_request(unknown_field=one), build_request(unknown_field=other)
    assume(all(map(has_no_masked_values, requests)))
    same = json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
    assert (compute_key(requests[0]) == compute_key(requests[1])) == same


@seeded
@given(json_values)
def test_native_and_recursive_encoders_agree(value):
    with contextlib.suppress(UnicodeEncodeError):
        assert canonical_json.encode(value) == canonical_json.encode_recursively(value)


RULES = [
    *("ab", r"\bab+", "^a", "b$", "a|b", "(?i)AB", "(?i:A)b", "(?x) a b", "(?<=a)b", "a(?!b)", "(ab)?é"),
    *('a"b', '"', r"a\\", r"\\n", r"a\nb", r"\f", r"\x01", ":", ",", "1", "null", "a.*b", r"\w+", "(?!)"),
]
rule_text = st.lists(st.sampled_from([*'aabbABné1:,"\\\n\f\x00\x01\x04', "ab", "null"])).map("".join)


@pytest.mark.parametrize("rule", RULES)
@settings(seeded, max_examples=15)
@given(st.lists(rule_text, max_size=4))
def test_a_rule_masks_what_it_matches_in_each_string(rule, texts):
    found = defaultdict(list)
    masked = apply_rules(canonical_json.encode([*texts, 1, None]), {"it": re.compile(rule)}, found)

    marked = canonical_json.encode([*(re.sub(rule, "§", text) for text in texts), 1, None])
    assert masked == marked.replace("§".encode(), canonical_json.build_placeholder("it"))
    assert canonical_json.decode_texts(found["it"]) == [
        m[0] for text in texts for m in re.finditer(rule, text)
    ]


@seeded
@given(rule_text, rule_text, rule_text, st.booleans())
def test_a_placeholder_is_found_in_a_key_and_only_there(before, after, other, in_key):
    text = f"{before}§{after}"
    raw = canonical_json.encode(
        [{other: f"§{other}"}, {text: other} if in_key else {other: text}, {other: 1}]
    )
    assert (
        canonical_json.has_masked_key(raw.replace("§".encode(), canonical_json.build_placeholder("it")))
        == in_key
    )


@seeded
@given(any_text)
def test_any_unicode_survives_a_round_trip(tmp_path_factory, text):
    assume(has_no_masked_values(build_request(text)))
    directory = tmp_path_factory.mktemp("fixtures")
    stored = (
        create_recorder(directory).add(build_request(text, fields={text: 1}), CountResponse(9)).dehydrated.key
    )

    assert (
        create_recorder(directory).lookup_or_miss(build_request(text, fields={text: 1})).fixture.input_tokens
        == 9
    )
    assert create_recorder(directory).store.read(stored, check_request=True)
    assert compute_key(unescape_text(mask_content(text))) == compute_key(text)


def unescape_text(text):
    return re.sub(r"⟦⟦|⟦U\+(\w{4})⟧", lambda found: chr(int(found[1], 16)) if found[1] else "⟦", text)


@seeded
@given(
    st.lists(st.sampled_from([b"ab", b"abc", b"a", b"c", b"-" * 61, b"." * 700]), max_size=40).map(b"".join)
)
def test_the_vectorised_scans_agree_with_the_standard_library(text):
    pattern, table = re.compile(rb"ab[ac]+"), bytes(reversed(range(256)))
    assert [it.span() for it in iter_matches(pattern, b"ab", text)] == [
        it.span() for it in pattern.finditer(text)
    ]
    assert translate(text, table) == text.translate(table)
