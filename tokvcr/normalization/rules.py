"""Applies the user's `dehydrate` rules. A rule reads one string at a time, as text rather than as JSON."""

import re
import string
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import groupby
from random import Random
from typing import Any, NamedTuple

from tokvcr.errors import SettingsError
from tokvcr.normalization.canonical_json import (
    OPEN,
    MaskedValues,
    build_placeholder,
    decode_texts,
    encode_text,
)
from tokvcr.normalization.scanning import contains

type Rules = Mapping[str, re.Pattern[str]]

# Replaces an escaped quote, so that every remaining quote delimits a string.
_QUOTE = b"\x04"
_SAMPLE_REPEATS = 8
# Private modules, which `_parse_rule` verifies. No public API gives the structure of a pattern.
_parser: Any = getattr(re, "_parser", None)
_compiler: Any = getattr(re, "_compiler", None)


class _Marker(NamedTuple):
    """A literal that every match of a rule contains, at most `max_offset` from its start. It may be empty."""

    text: str
    encoded: bytes
    max_offset: int


def apply_rules(raw: bytes, rules: Rules, found: MaskedValues) -> bytes:
    applicable = {name: rule for name, rule in rules.items() if contains(raw, _find_marker(rule).encoded)}
    if not applicable:
        return raw
    markers = [_find_marker(rule).encoded for rule in applicable.values()]
    pieces = (raw.replace(b'\\"', _QUOTE) if contains(raw, b'\\"') else raw).split(b'"')
    strings = set(pieces[1::2])
    # A string that starts with a placeholder is a hashed opaque field.
    candidates = list(
        {item for marker in markers for item in strings if contains(item, marker) and item[:1] != OPEN}
    )
    texts = decode_texts([candidate.replace(_QUOTE, b'\\"') for candidate in candidates])
    spans = {
        candidate: (text, matches)
        for candidate, text in zip(candidates, texts, strict=True)
        if (matches := _find_matches(text, applicable))
    }
    if not spans:
        return raw
    pieces[1::2] = [_mask_matches(*spans[item], found) if item in spans else item for item in pieces[1::2]]
    return b'"'.join(pieces).replace(_QUOTE, b'\\"')


def _find_matches(text: str, rules: Rules) -> list[tuple[int, int, str]]:
    # The end is negated, so that the longer of two matches with one start sorts first.
    return [(m.start(), -m.end(), name) for name, rule in rules.items() for m in _iter_matches(rule, text)]


def _iter_matches(rule: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Yield what `rule.finditer(text)` does, but skip the text that is too far from a marker to match."""
    marker, _, max_offset = _find_marker(rule)
    if not marker:
        yield from rule.finditer(text)
        return
    end = 0
    while (index := text.find(marker, end)) >= 0:
        if not (match := rule.search(text, max(end, index - max_offset))):
            return
        yield match
        end = match.end()


def _mask_matches(text: str, matches: list[tuple[int, int, str]], found: MaskedValues) -> bytes:
    pieces: list[bytes] = []
    position = 0
    for start, negated_end, name in sorted(matches):
        if position <= start < -negated_end:
            pieces += (encode_text(text[position:start]), build_placeholder(name))
            position = -negated_end
            found[name].append(encode_text(text[start:position]))
    return b"".join((*pieces, encode_text(text[position:])))


@cache
def _find_marker(rule: re.Pattern[str]) -> _Marker:
    text, max_offset, index = "", 0, 0
    parsed = () if rule.flags & re.IGNORECASE else _parse_rule(rule)
    for is_literal, run in groupby(parsed, lambda step: str(step[0]) == "LITERAL" and chr(step[1]) != '"'):
        steps = list(run)
        if is_literal and len(steps) > len(text):
            text, max_offset = (
                "".join(chr(code) for _, code in steps),
                _parse_rule(rule)[:index].getwidth()[1],
            )
        index += len(steps)
    return _Marker(text, encode_text(text), max_offset)


@cache
def _parse_rule(rule: re.Pattern[str]) -> Any:
    """Raise `SettingsError` if the parser is not as expected, since keys depend on the result."""
    try:
        probe = _parser.parse("a[bc]{2,3}")
        (literal, code), (repeat, (minimum, maximum, _)) = probe
        actual = [str(literal), code, str(repeat), minimum, maximum, probe.getwidth()]
        if actual == ["LITERAL", 97, "MAX_REPEAT", 2, 3, (3, 4)] and _compiler.compile(probe).match("abc"):
            return _parser.parse(rule.pattern, rule.flags)
    except AttributeError, TypeError, ValueError:
        pass
    raise SettingsError(
        f"dehydrate: cannot analyze {rule.pattern!r}, because re._parser has changed in Python "
        f"{sys.version.split()[0]}. Upgrade tokvcr."
    )


@cache
def get_length_range(rule: re.Pattern[str]) -> tuple[int, int | None]:
    """Return the minimum and maximum length of a match. The maximum is `None` if unbounded."""
    minimum, maximum = _parse_rule(rule).getwidth()
    return minimum, maximum if maximum < _parser.MAXREPEAT else None


def generate_sample(rule: re.Pattern[str], index: int) -> str:
    """Return text in the format of `rule` that depends only on `rule` and `index`. Ignore assertions."""
    parsed, random = _parse_rule(rule), Random(index)

    def generate_steps(steps: Any) -> str:
        return "".join(generate_step(*step) for step in steps)

    def generate_step(operation: Any, argument: Any) -> str:
        match str(operation):
            case "LITERAL":
                return chr(argument)
            case "IN" | "ANY" | "NOT_LITERAL" | "CATEGORY":
                pattern = _compiler.compile(_parser.SubPattern(parsed.state, [(operation, argument)]))
                alphabets = (string.ascii_letters + string.digits, string.printable)
                allowed = next(filter(None, (list(filter(pattern.match, item)) for item in alphabets)), ["x"])
                # Of `Random`'s methods, only `random` is stable across Python versions.
                return str(allowed[int(random.random() * len(allowed))])
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                minimum, maximum, steps = argument
                repeats = min(max(minimum, _SAMPLE_REPEATS if steps.getwidth() == (1, 1) else 1), maximum)
                return "".join(generate_steps(steps) for _ in range(repeats))
            case "SUBPATTERN":
                return generate_steps(argument[-1])
            case "ATOMIC_GROUP":
                return generate_steps(argument)
            case "BRANCH":
                return generate_steps(argument[1][0])
        return ""

    return generate_steps(parsed)
