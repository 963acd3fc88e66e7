import re

import pytest

from tests.unit.samples import build_request, build_settings, compute_key, mask_content

UUID = "3f2b8c1e-9d4a-4e7b-a1c5-0b6d2e8f7a93"
OTHER_UUID = "07c4a9d2-51be-4f03-8e6a-d93f1b7c2054"


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (UUID, "uuid"),
        (UUID.upper(), "uuid"),
        (UUID.replace("-", ""), "uuid-hex"),
        ("toolu_01A09q90qw90lq917835lq9x", "tool-id"),
        ("toolu_bdrk_01A09q90qw90lq917835lq9x", "tool-id"),
        ("tooluse_kZJMlvQmRJ6e-yJE5GIl7Q", "tool-id"),
        ("call_9pw1qnYScqvGrCH58HWCvFH6", "tool-id"),
        ("2027-01-05", "date"),
        ("1987-11-30", "date"),
        ("Tuesday, January 5, 2027", "date"),
        ("Tuesday, January 05, 2027", "date"),
        ("January 5th, 2027", "date"),
        ("Sep. 21, 2027", "date"),
        ("5 January 2027", "date"),
        ("Tue 05 Jan 2027", "date"),
        ("2027-01-05T17:25:15Z", "timestamp"),
        ("2027-01-05T17:25", "timestamp"),
        ("2027-01-05T17:25:15.211000+05:30", "timestamp"),
        ("2027-01-05 17:25:15.000123", "timestamp"),
        ("2027-01-05 17:25:15,123", "timestamp"),
        ("20270105T172515Z", "timestamp"),
        ("Tue, 05 Jan 2027 17:25:15 -0000", "timestamp"),
        ("Tue, 05 Jan 2027 17:25:15 GMT", "timestamp"),
        ("Tue Jan  5 17:25:15 2027", "timestamp"),
        ("Wed Sep 29 17:25:15 UTC 2027", "timestamp"),
        ("Wednesday, September 29, 2027 at 5:25 PM", "timestamp"),
    ],
)
@pytest.mark.parametrize("before", ["", "at ", "\n", "\t", "\f", "\b", "\x1f", "\\", '"', "(", "编号"])
def test_a_changing_value_is_masked_whatever_precedes_it(value, kind, before):
    assert re.fullmatch(f"{re.escape(before)}⟦{kind}(:[^⟧]+)?⟧ end", mask_content(f"{before}{value} end"))


@pytest.mark.parametrize(
    "text",
    [
        "a" * 31 + " and " + "b" * 33,
        "da39a3ee5e6b4b0d3255bfef95601890afd80709",
        "12345678901234567890123456789012",
        "part 1234-56-78, card 4111-11-1111, build 12027-01-05",
        "In 2027 we sold 1200, in May 2026 only 900.",
        "Mayor 5, 2027 and Marching 12 2027",
        "claude-3-5-haiku-20241022 or gpt-4o-2024-08-06",
        "call_the_customer_back_later_on, recall_9pw1qnYScqvGrCH58HWCvFH6, tool_use_id",
        "Open from 09:00 to 17:00",
    ],
)
def test_fixed_text_is_not_masked(text):
    assert mask_content(text) == text


def test_csv_field_after_a_time_is_not_parsed_as_milliseconds():
    assert mask_content("2027-01-05 10:00:00,421,paid") == "⟦timestamp:%Y-%m-%d %H:%M:%S⟧,421,paid"


def test_a_date_and_a_timestamp_differ():
    assert compute_key("2027-01-05") != compute_key("2027-01-05T10:00:00")


@pytest.mark.parametrize("forged", ["⟦uuid⟧", "\x01uuid\x02", "<uuid>", "\\u0001uuid\\u0002"])
def test_text_that_looks_like_a_placeholder_is_not_one(forged):
    assert compute_key(forged) != compute_key(UUID)
    assert mask_content(forged) != mask_content(UUID)


@pytest.mark.parametrize("name", ["{}", 'the "{}": one'])
def test_masked_keys_of_an_object_sort_the_same_for_any_value(name):
    def create_request(first, second):
        return build_request(UUID, states={name.format(first): "open", name.format(second): "closed", "b": 1})

    assert compute_key(create_request(UUID, OTHER_UUID)) == compute_key(create_request(OTHER_UUID, UUID))


@pytest.mark.parametrize(
    "block",
    [
        lambda data: {"type": "image", "source": {"type": "base64", "data": data}},
        lambda data: {"type": "thinking", "thinking": "hm", "signature": data},
        lambda data: {"type": "redacted_thinking", "data": data},
        lambda data: {"image": {"format": "png", "source": {"bytes": data}}},
        lambda data: {"reasoningContent": {"reasoningText": {"text": "hm", "signature": data}}},
        lambda data: {
            "type": "tool_result",
            "content": [{"type": "document", "source": {"type": "base64", "data": data}}],
        },
    ],
)
def test_media_and_signatures_are_hashed_whole(block):
    one, other = (f"/{uuid.replace('-', '')}/" for uuid in (UUID, OTHER_UUID))
    assert compute_key(build_request([block(one)])) != compute_key(build_request([block(other)]))
    assert one not in str(mask_content([block(one)]))


def test_a_text_document_and_a_tools_input_are_scanned():
    def create_blocks(uuid):
        return [
            {"type": "document", "source": {"type": "text", "data": uuid}},
            {"type": "tool_use", "input": {"signature": uuid}},
        ]

    assert compute_key(build_request(create_blocks(UUID))) == compute_key(
        build_request(create_blocks(OTHER_UUID))
    )


def test_masking_does_not_mutate_the_request():
    def create_request():
        image = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
        return build_request([image], mcp_servers=[{"name": "crm", "authorization_token": "t0k3n"}])

    used = create_request()
    compute_key(used)
    assert used == create_request()


def test_rule_matches_decoded_text_before_built_in_masking():
    settings = build_settings(order=r"订单 \d+\n", job=r"job-\S+")
    assert mask_content(f"订单 42\njob-{UUID} {UUID}", settings=settings) == "⟦order⟧⟦job⟧ ⟦uuid⟧"


def test_a_rule_that_matches_nothing_changes_no_key():
    request = build_request(f'é "{UUID}"\\\f\x00', tools=[{"b c": 1.5, "b": None, "a": (True, 10**20)}])
    assert compute_key(request, settings=build_settings(order=r"ORD-\d+")) == compute_key(request)
