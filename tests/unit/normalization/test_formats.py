"""A masked value's format is in the key, and its value is not."""

import datetime
import email.utils
import random
import string
import tempfile
import uuid
from hashlib import sha1
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.unit.normalization.test_keys import GOLDEN
from tests.unit.samples import (
    LINUX,
    SETTINGS,
    build_request,
    build_settings,
    compute_format_1_key,
    compute_key,
    create_recorder,
    mask_content,
)
from tokvcr.core.request import CountResponse
from tokvcr.normalization.dehydration import dehydrate

START = datetime.datetime(2027, 1, 1, tzinfo=datetime.UTC)
# Every day of a year, and every hour.
MOMENTS = [
    START + datetime.timedelta(days=day, hours=day % 24, seconds=day * 37 % 3600, microseconds=day * 997 + 1)
    for day in range(365)
]
# Includes every month, day of the month, weekday and hour, and no pair of month and weekday twice.
SAMPLED_MOMENTS = MOMENTS[::5]
TEMPLATES = [
    *("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%f%:z", "%Y-%m-%dT%H:%M:%SZ"),
    *("%Y-%m-%d %H:%M (%A)", "%A, %Y-%m-%d", "%a %Y-%m-%d", "%Y-%m-%d %A", "%Y-%m-%d (%a) %H:%M"),
    *("%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p %Z", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M:%S %p"),
    *("%m/%d/%Y", "%Y/%m/%d", "%d.%m.%Y", "%d-%m-%Y", "%Y.%m.%d", "%d/%m/%Y %H:%M", "%m/%d/%y %H:%M:%S"),
    *("%Y%m%d_%H%M%S", "%Y%m%d-%H%M%S", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%SZ", "%Y-%m-%d_%H-%M-%S"),
    *("%B %d, %Y", "%b %d, %Y", "%A, %d %B %Y", "%d-%b-%Y", "%d/%b/%Y:%H:%M:%S %z"),
    *("%A, %B %d, %Y at %I:%M %p", "%H:%M on %A, %B %d, %Y", "%I:%M %p, %d %B %Y", "%Y年%m月%d日 %H:%M"),
]
FORMATTERS = {template: f"{{:{template}}}".format for template in TEMPLATES} | {
    "chinese": "{0.year}年{0.month}月{0.day}日".format,
    "chinese weekday": lambda moment: f"{moment:%Y年%m月%d日} 星期{'一二三四五六日'[moment.weekday()]}",
    "unpadded": "{0:%A}, {0.month}/{0.day}/{0.year} {0.hour}:{0:%M}".format,
    "ordinal": lambda m: f"{m:%B} {m.day}{({1: 'st', 2: 'nd', 3: 'rd'}).get(m.day % 20, 'th')}, {m.year}",
    "repr": repr,
    "repr in seconds": lambda moment: repr(moment.replace(microsecond=0)),
    "repr of a date": lambda moment: repr(moment.date()),
    "ctime": datetime.datetime.ctime,
    "rfc 2822": email.utils.format_datetime,
    "unix": lambda moment: str(int(moment.timestamp()) + 1),
    "unix float": lambda moment: str(moment.timestamp() + 1),
    "unix milliseconds": lambda moment: str(int(moment.timestamp() * 1000) + 1000),
}
UUID = "3f2b8c1e-9d4a-4e7b-a1c5-0b6d2e8f7a93"


def choose_characters(generator, length, alphabet=string.ascii_letters + string.digits):
    return "".join(generator.choices(alphabet, k=length))


GENERATORS = {
    "uuid": lambda generator: str(uuid.UUID(int=generator.getrandbits(128))),
    "upper uuid": lambda generator: str(uuid.UUID(int=generator.getrandbits(128))).upper(),
    "hex uuid": lambda generator: f"{generator.getrandbits(128):032x}",
    "ulid": lambda generator: "01" + choose_characters(generator, 24, "0123456789ABCDEFGHJKMNPQRSTVWXYZ"),
    "tool id": lambda generator: f"toolu_{choose_characters(generator, 24)}",
    "hex tool id": lambda generator: f"toolu_{generator.getrandbits(96):024x}",
    "short tool id": lambda generator: f"toolu_{generator.getrandbits(32):08x}",
    "converse tool id": lambda generator: f"tooluse_{choose_characters(generator, 22, 'abcXYZ012_-')}",
    "message id": lambda generator: f"msg_{choose_characters(generator, 24)}",
    "bedrock message id": lambda generator: f"msg_bdrk_01{choose_characters(generator, 22)}",
    "request id": lambda generator: f"req_011{choose_characters(generator, 21)}",
    "port": lambda generator: f"http://127.0.0.1:{generator.randint(32768, 65535)}/v1",
    "socket address": lambda generator: str(("127.0.0.1", generator.randint(32768, 65535))),
    "object address": lambda generator: (
        f"<Cart object at {generator.getrandbits(generator.choice((36, 48))):#x}>"
    ),
}


def normalize_request(request, settings=SETTINGS):
    return dehydrate(request, settings, LINUX).normalize_body()


def find_tokens(directory, request, **settings):
    fixture = create_recorder(directory, **settings).find(request).fixture
    return fixture and fixture.input_tokens


@pytest.mark.parametrize("name", FORMATTERS)
def test_a_date_recorded_in_may_or_september_replays_throughout_the_year(tmp_path, name):
    requests = [build_request(f"Now:\n{FORMATTERS[name](moment)}. Go") for moment in SAMPLED_MOMENTS]
    for day in (124, 268):
        recorded = build_request(f"Now:\n{FORMATTERS[name](MOMENTS[day])}. Go")
        directory = tmp_path / str(day)
        create_recorder(directory).add(recorded, CountResponse(17))
        replayer = create_recorder(directory)
        assert [request.body for request in requests if not replayer.find(request).fixture] == []


def test_each_format_has_its_own_key():
    texts = [formatter(MOMENTS[268]) for formatter in FORMATTERS.values()]
    texts += [generate(random.Random(1)) for generate in GENERATORS.values()]
    assert len(set(map(compute_key, texts))) == len(texts)


def test_abbreviating_month_names_is_a_miss_although_some_are_may(tmp_path):
    full, abbreviated = (build_request([f"{m:{form}}" for m in MOMENTS]) for form in ("%d %B %Y", "%d %b %Y"))
    create_recorder(tmp_path).add(full, CountResponse(17))
    assert find_tokens(tmp_path, abbreviated) is None
    assert (normalize_request(full), normalize_request(abbreviated)) == tuple(
        build_request([f"{13 + index % 16} {month} {2027 + index // 16}" for index in range(365)]).body
        for month in ("November", "Nov")
    )


@pytest.mark.parametrize("name", [*FORMATTERS, *GENERATORS])
def test_the_normalized_body_has_the_same_format_and_does_not_depend_on_the_values(name):
    generator = random.Random(2)

    def create_request():
        if name in GENERATORS:
            return build_request("; ".join(GENERATORS[name](generator) for _ in range(40)))
        # With repeats, which must not matter.
        return build_request("; ".join(map(FORMATTERS[name], generator.choices(MOMENTS[::9], k=40))))

    requests = [create_request() for _ in range(6)]
    body = normalize_request(requests[0])
    assert all(normalize_request(request) == body for request in requests)
    assert len(set(map(compute_key, [*requests, replace(build_request(), body=body)]))) == 1
    assert len(set(body["messages"][0]["content"].split("; "))) == 40


@pytest.mark.parametrize(
    "text",
    [
        "Call 4155550123 about $1799169915, order 1234567890 or #1799169915",
        "A budget of 1800000000, pi is 3.1799169915, limit 2147483647, part 20270105",
        "Python 3.14.2, black 2024.1.5, roots 10.1.2.2027x, 1/2/3, ratio 16:9, John 3:16, at 9:00 AM",
        "MAC 00:11:22:33:44:55, Tuesday, May, the year 2027",
        "msg_acknowledgementreceived req_getUserAccountDetailsV2 msg_type call_getUserAccountDetailsNow",
        "ABCDEFGHJKMNPQRSTVWXYZABCD and XXXXXXXX-XXXX-XXXX-XXXX-XXXXXXXXXXXX",
        "localhost:8080, localhost:11434, example.com:45678, zip: 45678, fault at 0xDEADBEEF, 0xffffffffffff",
        "file_011CNha8iCJcU1wXNR6q4V8w",
    ],
)
def test_ordinary_numbers_and_words_are_not_masked(text):
    assert mask_content(text) == text
    assert normalize_request(build_request(text)) is None


def test_a_word_after_a_time_is_not_a_time_zone():
    assert mask_content("2027-01-05 10:00:00 GET /") == "⟦timestamp:%Y-%m-%d %H:%M:%S⟧ GET /"


def test_unix_time_as_a_json_number_stays_a_number():
    def create_request(time):
        return build_request(
            [{"type": "tool_use", "input": {'a"': time, "b": [time + 0.25, -1799169915], "c": f"{time}"}}]
        )

    assert compute_key(create_request(1799169915)) == compute_key(create_request(1811111111))
    assert (
        mask_content(create_request(1811111111).body["messages"][0]["content"])[0]["input"]["c"]
        == "⟦timestamp:%s⟧"
    )
    assert normalize_request(create_request(1811111111))["messages"][0]["content"][0]["input"] == {
        'a"': 1799169915,
        "b": [1799169915.482913, -1799169915],
        "c": "1799169915",
    }


@pytest.mark.parametrize("name", ["database", "settings", "workflow", "backup01", "old_data"])
def test_a_word_is_not_a_random_temporary_name(name):
    assert mask_content(f"/tmp/tmp{name}/a.txt") == f"⟦path⟧/tmp{name}/a.txt"


def test_a_random_temporary_name_that_looks_like_a_word_is_masked():
    with tempfile.TemporaryDirectory() as directory:
        roots = LINUX._replace(temp_directories=(directory.encode(),))
        # As another process would create it.
        Path(directory, "tmpdatabase").mkdir(mode=0o700)
        assert mask_content(f"{directory}/tmpdatabase/a.txt", roots) == "⟦path⟧/a.txt"


def test_normalization_preserves_references_media_and_credentials():
    def create_request(first, second):
        source = {"type": "url", "url": f"https://example.com/{UUID}.png"}
        content = [
            *(
                {"type": "tool_use", "id": it, "name": "f", "input": {"z": "\ud800\\\f", "a": 1}}
                for it in (first, second)
            ),
            *({"type": "tool_result", "tool_use_id": it} for it in (second, first)),
            {"type": "image", "source": {"type": "base64", "data": UUID}},
            {"type": "image", "source": source},
        ]
        return build_request(
            content, mcp_servers=[{"url": f"https://example.com/{UUID}", "authorization_token": "t"}]
        )

    body = normalize_request(create_request("call-1811111111", "call-1822222222"))
    assert body == create_request("call-1799169915", "call-1799169916").body
    assert list(body["messages"][0]["content"][0]["input"]) == ["z", "a"]


@pytest.mark.parametrize(
    ("model", "position", "is_normalized"),
    [
        ("claude-sonnet-4-6", "before", True),
        ("claude-sonnet-4-6", "thinking", False),
        ("claude-sonnet-5-6", "before", False),
        ("claude-sonnet-5-6", "after", True),
    ],
)
def test_signed_content_is_never_normalized(model, position, is_normalized):
    texts = {"before": "a", "thinking": "b", "after": "c", position: "2020-02-03"}
    thinking = {"type": "thinking", "thinking": texts["thinking"], "signature": "c2ln"}
    request = build_request([thinking, {"type": "text", "text": texts["after"]}], system=texts["before"])
    body = normalize_request(replace(request, model=model))
    assert (body is not None) == is_normalized
    assert body is None or body["messages"][0]["content"][0] == thinking


@pytest.mark.parametrize("rule", [r"\breq-[0-9a-f]{6}\b", r"(?i)(?:REQ|job)-\S+", r"req-(\d|[a-f]){2,9}"])
def test_a_match_of_a_rule_is_normalized_to_another_match(rule):
    settings = build_settings(request=rule)
    body = normalize_request(build_request("req-81f3a0 req-81f3a0"), settings)
    assert body == normalize_request(build_request("req-07bc92 req-ffe012"), settings)
    assert mask_content(body["messages"][0]["content"], settings=settings) == "⟦request⟧ ⟦request⟧"


def test_the_length_of_a_rule_is_in_the_key():
    keys = {compute_key("A" * size, settings=build_settings(id=f"A{{{size}}}")) for size in (6, 60)}
    assert len(keys) == 2


ORDERED_FIELDS = [
    lambda value: build_request(tools=[{"name": "f", "input_schema": {"properties": value}}]),
    lambda value: build_request(tools=[{"name": "f", "input_examples": [value]}]),
    lambda value: build_request([{"type": "tool_use", "input": value}]),
    lambda value: build_request([{"type": "tool_use", "input": value}], system="\ud800", by_id={UUID: 1}),
    lambda value: build_request(output_config={"format": {"schema": value}}),
    lambda value: build_request(output_format={"schema": value}),
    lambda value: build_request(toolConfig={"tools": [{"toolSpec": {"inputSchema": {"json": value}}}]}),
    lambda value: build_request([{"toolUse": {"input": value}}]),
    lambda value: build_request([{"toolResult": {"content": [{"json": value}]}}]),
    lambda value: build_request(additionalModelRequestFields={"tools": [{"input_schema": value}]}),
]


@pytest.mark.parametrize("create_request", ORDERED_FIELDS)
def test_key_order_that_the_model_reads_is_matched_unless_it_was_lost(tmp_path, create_request):
    first, second = create_request({"a": 1, "b": 2}), create_request({"b": 2, "a": 1})
    create_recorder(tmp_path).add(first, CountResponse(17))
    assert find_tokens(tmp_path, second) is None
    create_recorder(tmp_path).add(replace(first, key_order_lost=True), CountResponse(18))
    assert (find_tokens(tmp_path, first), find_tokens(tmp_path, second)) == (17, 18)


def test_key_order_that_the_model_does_not_read_is_outside_the_key():
    tool = {"name": "f", "input_schema": {}}
    assert compute_key(build_request(tools=[tool])) == compute_key(
        build_request(tools=[dict(reversed(tool.items()))])
    )


def test_a_query_is_in_the_key(tmp_path):
    create_recorder(tmp_path).add(build_request(), CountResponse(17))
    assert find_tokens(tmp_path, replace(build_request(), query=(("mode", "a"),))) is None


@pytest.mark.parametrize("name", sorted(GOLDEN.keys() - {"volatile", "masked key"}))
def test_a_request_with_no_format_order_or_query_keeps_its_format_1_key(name):
    request, expected = GOLDEN[name]
    assert compute_key(request) == compute_format_1_key(request) == expected


def test_the_format_2_key_is_the_sha1_that_the_docs_describe():
    canonical = (
        b'{"body":{"messages":[{"content":"\x01order\x02 of \x01date:%d %B %Y\x02","role":"user"}],'
        b'"tools":[{"input_schema":{"z":1,"a":2},"name":"f"}]},'
        b'"call":{"api":"messages","backend":"direct","betas":[],"key_order":"lost","maps_to":"claude-sonnet-4-6",'
        b'"model":"claude-sonnet-4-6","month_styles":["%b"],"query":[["a","1"]],"rule_lengths":[[3,null]]}}'
    )
    request = build_request("A-17 of 5 Jan 2027", tools=[{"name": "f", "input_schema": {"z": 1, "a": 2}}])
    request, settings = replace(request, query=(("a", "1"),)), build_settings(order=r"A-\d+")
    ordered = canonical.replace(b'"key_order":"lost",', b"")
    unordered = canonical.replace(b'"z":1,"a":2', b'"a":2,"z":1')
    assert compute_key(request, settings=settings) == sha1(ordered).hexdigest()
    assert (
        compute_key(replace(request, key_order_lost=True), settings=settings) == sha1(unordered).hexdigest()
    )


def test_golden_format_2_key_and_normalized_body():
    """A change to the first orphans fixtures. A change to the second invalidates normalized baselines."""
    texts = [formatter(MOMENTS[268]) for formatter in FORMATTERS.values()]
    texts += [generate(random.Random(1)) for generate in GENERATORS.values()]
    request = build_request([*texts * 2, "A-17 /home/ana/shop/a.txt /tmp/tmpk3_9zq0a -home-ana-shop"])
    settings = build_settings(order=r"A-\d+")
    assert compute_key(request, settings=settings) == "bbdd979df6c502e278284f9195822c6a0029a4a3"
    assert (
        sha1(repr(normalize_request(request, settings)).encode()).hexdigest()
        == "74c0cb711bab37b0fa2192e612804c0f5facf280"
    )
