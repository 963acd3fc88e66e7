"""A format 1 fixture matches if the sizes of its masked values fit the request's formats."""

import pytest
from msgspec.structs import replace

from tests.unit.normalization.test_formats import FORMATTERS, MOMENTS, SAMPLED_MOMENTS
from tests.unit.samples import LINUX, SETTINGS, build_request, create_recorder
from tokvcr.core.request import CountResponse
from tokvcr.errors import FixtureMiss
from tokvcr.normalization.dehydration import dehydrate
from tokvcr.storage.fixture_builder import build_fixture

MASKED_IN_FORMAT_1 = [
    *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S.%f%:z", "%B %d, %Y", "%b %d, %Y", "%A, %d %B %Y"),
    *("%A, %B %d, %Y at %I:%M %p", "ordinal", "ctime", "rfc 2822"),
]


def build_replayer(directory, request):
    """Return a recorder whose store has `request` under its format 1 key."""
    legacy = dehydrate(request, SETTINGS, LINUX, version=1)
    fixture = replace(build_fixture(request, legacy, SETTINGS, ()), version=1, input_tokens=17)
    replayer = create_recorder(directory)
    replayer.store.read_response = {legacy.key: fixture}.get
    return replayer


@pytest.mark.parametrize("name", MASKED_IN_FORMAT_1)
@pytest.mark.parametrize("recorded_day", [124, 264])
def test_a_date_matches_throughout_the_year(tmp_path, name, recorded_day):
    moments = [MOMENTS[recorded_day], *SAMPLED_MOMENTS]
    requests = [build_request(f"Now: {FORMATTERS[name](moment)}. Go") for moment in moments]
    replayer = build_replayer(tmp_path, requests[0])
    assert [request.body for request in requests if not replayer.find(request).fixture] == []


@pytest.mark.parametrize("name", FORMATTERS)
def test_a_fixed_value_replays_although_format_2_masks_it(tmp_path, name):
    request = build_request(f"{FORMATTERS[name](MOMENTS[3])} /tmp/tmpdatabase localhost:45678")
    assert build_replayer(tmp_path, request).find(request).fixture.input_tokens == 17


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2027-01-05 09:30", "2027-01-05T09:30:12.482913+00:00"),
        ("2027-01-05T09:30:12Z", "2027-01-05T09:30:12"),
        ("2027-01-05", "January 5, 2027"),
        ("Wednesday, September 29, 2027", "Sep 29, 2027"),
        ("toolu_01", "toolu_01A09q90qw90lq917835lq9x"),
    ],
)
def test_another_format_is_a_miss(tmp_path, old, new):
    with pytest.raises(FixtureMiss):
        build_replayer(tmp_path, build_request(old)).lookup_or_miss(build_request(new))


def test_paths_and_key_order_may_differ(tmp_path):
    old, new = (
        build_request([{"type": "tool_use", "input": dict.fromkeys(keys, f"{path}/a.txt")}])
        for keys, path in (("ab", "/home/ana/shop"), ("ba", "/tmp/pytest-of-ana/pytest-12/test_total0"))
    )
    assert build_replayer(tmp_path, old).find(new).fixture.input_tokens == 17


def test_format_2_fixture_never_matches_a_format_1_key(tmp_path):
    create_recorder(tmp_path).add(
        build_request("/tmp/tmpk3_9zq0a 3f2b8c1e9d4a4e7ba1c50b6d2e8f7a93"), CountResponse(17)
    )
    assert (
        create_recorder(tmp_path)
        .find(build_request("/tmp/tmpk3_9zq0a 3F2B8C1E9D4A4E7BA1C50B6D2E8F7A93"))
        .fixture
        is None
    )
