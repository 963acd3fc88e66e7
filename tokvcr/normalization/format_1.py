"""The value masking of format 1 keys. Frozen: any change to what it masks orphans format 1 fixtures."""

import re
import string
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache

from tokvcr.normalization.allowance import MaskSummary
from tokvcr.normalization.canonical_json import MaskedValues, build_placeholder, mask_spans
from tokvcr.normalization.scanning import (
    build_shape_table,
    contains,
    find,
    iter_matches,
    split_by_shape,
    translate,
)

# Patterns are compiled on first use, because most replays need no format 1 key.
_compile: Callable[[bytes], re.Pattern[bytes]] = cache(re.compile)

_HEX_SHAPE = build_shape_table("-", h=string.hexdigits)
_DASHED_UUID = b"hhhhhhhh-hhhh-hhhh-hhhh-hhhhhhhhhhhh"
_UNDASHED_UUID = b"h" * 32

_DATE_SHAPE = build_shape_table(" ,.:-", a=string.ascii_letters, d=string.digits)
_ISO_SHAPE = b"dddd-dd-dd"
_ISO_START = _ISO_SHAPE + rb"(?<!ddddd-dd-dd)"
_YEAR_SHAPE = b" dddd"
# A year after a month, a day or a time.
_TEXTUAL_DATE_END = rb"""(?x)[ ]dddd(?!d) (?: (?<=a.{5}) | (?<=a[,.].{5}) | (?<=:dd.{5})
                        | (?<=[a.][ ]d.{5}) | (?<=[a.][ ]d[d,].{5}) | (?<=[a.][ ]dd,.{5}) )"""
_ISO = rb"""(?x)\d{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])
         ( [T ]\d\d:\d\d (?::\d\d (?:\.\d{1,9} | ,\d{3}(?=[ ]))? )?
           (?:Z | [+-]\d\d:?\d\d | [ ]UTC)? )? (?!\d)"""
# ISO 8601's basic format, as in 20270105T101500Z.
_COMPACT_SHAPE = b"ddddddddadddddd"
_COMPACT = rb"(?<!\d)\d{4}(?:0[1-9]|1[0-2])[0-3]\dT[0-2]\d[0-5]\d[0-6]\d(?:\.\d{1,9})?(?:Z|[+-]\d{4})?(?!\d)"
_WORD_START = rb"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_TEXTUAL_DATE = rb"""(?x)%(start)b (?:%(weekday)b,?[ ])?
         (?: %(month)b[ ]{1,2}%(day)b ([ ]\d\d:\d\d:\d\d(?:[ ][A-Z]{3,4})?)? | %(day)b[ ]%(month)b )
         ,?[ ]\d{4}\Z""" % {
    b"start": _WORD_START,
    b"weekday": rb"(?:(?:Mon|Fri|Sun)(?:day)?|Tue(?:sday)?|Wed(?:nesday)?|Thu(?:rsday)?|Sat(?:urday)?)",
    b"month": rb"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    rb"|Sep(?:t|tember)?|Oct(?:ober)?|(?:Nov|Dec)(?:ember)?)\.?",
    b"day": rb"(?:[12]\d|3[01]|0?[1-9])(?:st|nd|rd|th)?",
}
_MAX_TEXTUAL_DATE_LENGTH = len("Wednesday, September 30th 23:59:59 CEST, 2027")
_TIME_AFTER = rb"(?:,| at)? \d\d?:\d\d(?::\d\d)?(?: ?[AaPp][Mm])?(?: (?:[+-]\d{4}|GMT|UTC))?(?!\d)"
_MODEL_NAME = _WORD_START + rb"(?:claude|gpt|o\d|gemini|qwen)[a-z0-9.-]*-\Z"

_TOOL_IDS = (
    (b"toolu", rb"toolu(?:_\w{1,64}|se_[\w-]{22})(?!\w)"),
    (b"call_", rb"call_(?<![a-mo-qsu-z_]call_)(?![a-z]{24})[A-Za-z0-9]{24}(?!\w)"),
)

_PLACEHOLDERS = {
    kind: build_placeholder(kind) for kind in ("uuid", "uuid-hex", "tool-id", "date", "timestamp")
}

_VARIABLE_FIELD = rb"""(?x)(?P<weekday>[A-Z][a-z]+day) | (?P<september>Sept?\b)
         | (?:Jan|Feb|Mar|Apr|Ju[nl]|Aug|Oct|Nov|Dec)\b
         | (?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) | (?P<month>[A-Z][a-z]{2,}) | (?P<zone>[A-Z]{3,4})
         | (?<![\d:])(?<![ ][ ]) (?P<number>[1-9]\d?)(?!\d)"""
_FIELD_SIZES: dict[str | None, tuple[int, int]] = {
    "weekday": (6, 9),
    "month": (3, 9),
    "september": (3, 4),
    "zone": (3, 4),
    "number": (1, 2),
    None: (3, 3),
}

# A value's start, end and kind.
type _Span = tuple[int, int, str]


def mask_values(raw: bytes, found: MaskedValues | None) -> bytes:
    for marker, pattern in _TOOL_IDS:
        if contains(raw, marker):
            matches = iter_matches(_compile(pattern), marker, raw)
            raw = _replace_spans(raw, [(*match.span(), "tool-id") for match in matches], found)
    shape = translate(raw, _HEX_SHAPE)
    if contains(shape, _DASHED_UUID):
        pieces = split_by_shape(raw, shape, _DASHED_UUID)
        if found is not None:
            found["uuid"] += pieces[1::2]
        raw = _PLACEHOLDERS["uuid"].join(pieces[::2])
        shape = translate(raw, _HEX_SHAPE)
    if contains(shape, _UNDASHED_UUID):
        raw = _replace_spans(raw, _find_undashed_uuids(raw, shape), found)
    del shape
    shape = translate(raw, _DATE_SHAPE)
    return _replace_spans(raw, _find_dates(raw, shape), found) if contains(shape, b"dddd") else raw


def fits_recorded_sizes(found: MaskedValues, recorded: Mapping[str, MaskSummary]) -> bool:
    """Return whether values in the formats of `found` can have the total sizes in `recorded`.

    A format 1 key has no formats, so sizes are the only evidence of a format change. UUIDs have one size,
    and paths and the matches of rules may have any.
    """
    for kind in ("date", "timestamp", "tool-id"):
        if kind not in recorded or (difference := recorded[kind].size - sum(map(len, found[kind]))) == 0:
            continue
        ranges = [] if kind == "tool-id" else [r for value in found[kind] for r in _get_size_changes(value)]
        if not sum(low for low, _ in ranges) <= difference <= sum(high for _, high in ranges):
            return False
    return True


def _get_size_changes(value: bytes) -> Iterator[tuple[int, int]]:
    """Yield the least and greatest change in size of each variable-width field of a date."""
    if not value[:4].isdigit():
        for field in _compile(_VARIABLE_FIELD).finditer(value):
            shortest, longest = _FIELD_SIZES[field.lastgroup]
            yield shortest - len(field[0]), longest - len(field[0])


def _replace_spans(raw: bytes, spans: Iterable[_Span], found: MaskedValues | None) -> bytes:
    return mask_spans(raw, [(start, end, kind, _PLACEHOLDERS[kind]) for start, end, kind in spans], found)


def _find_undashed_uuids(raw: bytes, shape: bytes) -> Iterator[_Span]:
    for run in iter_matches(_compile(_UNDASHED_UUID + b"h*"), _UNDASHED_UUID, shape):
        start, end = run.span()
        # A longer run is a digest, and one of digits alone is a number.
        if end - start == len(_UNDASHED_UUID) and not raw[start:end].isdigit():
            yield start, end, "uuid-hex"


def _find_dates(raw: bytes, shape: bytes) -> list[_Span]:
    spans = []
    for candidate in iter_matches(_compile(_ISO_START), _ISO_SHAPE, shape):
        start = candidate.start()
        if raw.endswith(b"-", 0, start) and _compile(_MODEL_NAME).search(raw, max(start - 40, 0), start):
            continue
        if date := _compile(_ISO).match(raw, start):
            spans.append((start, date.end(), "timestamp" if date[1] else "date"))
    for year in iter_matches(_compile(_TEXTUAL_DATE_END), _YEAR_SHAPE, shape):
        start = max(year.end() - _MAX_TEXTUAL_DATE_LENGTH, 0)
        if date := _compile(_TEXTUAL_DATE).search(raw, start, year.end()):
            time = date if date[1] else _compile(_TIME_AFTER).match(raw, date.end())
            spans.append((date.start(), (time or date).end(), "timestamp" if time else "date"))
    end = 0
    while (start := find(shape, _COMPACT_SHAPE, end)) >= 0:
        end = start + 1
        if date := _compile(_COMPACT).match(raw, start):
            spans.append((*date.span(), "timestamp"))
    return sorted(spans)
