"""Request bodies are parsed as the standard library parses them, since their values are part of the key."""

import json
import random

import pytest

from tokvcr.errors import RequestError
from tokvcr.providers.common.bodies import parse_content

FRAGMENTS = (
    *("-0", "-0.0", "1.0", "1E2", "1e400", "1e-400", "NaN", "-Infinity", "01", "1.", "true", "null", ""),
    *("18446744073709551616", "-9223372036854775809", "1" * 400, "0." + "3" * 900, "2.2250738585072011e-308"),
    *('"\\ud800"', '"\\ud83d\\ude00"', '"\ud800"', '"é\\u0000\\/"', '"\t"', '"\x7f"', '"\\x"', "[1,]", "\f1"),
    '{"b": 1, "a": 2, "b": 3}',
)


def describe_outcome(parse, content):
    try:
        return repr(parse(content))
    except ValueError as error:
        return type(error)


def test_content_is_parsed_as_by_the_standard_library():
    generator = random.Random(0)
    numbers = [
        f"{generator.choice(('', '-'))}{generator.getrandbits(generator.randint(1, 90))}{suffix}"
        for _ in range(500)
        for suffix in ("", f".{generator.getrandbits(70)}", f"e{generator.randint(-340, 310)}")
    ]
    for fragment in (*FRAGMENTS, *numbers):
        text = f' {{"value": [{fragment}]}}\r\n'
        encoded = [text.encode(encoding, "surrogatepass") for encoding in ("utf-8", "utf-8-sig", "utf-16")]
        for content in (text, *encoded, encoded[0].replace(b"value", b"\xff")):
            assert describe_outcome(parse_content, content) == describe_outcome(json.loads, content), content


def test_deep_nesting_is_a_request_error():
    with pytest.raises(RequestError, match="nested"):
        parse_content("[" * 1_000_000)
