"""Finds the current time in a prompt, and masks coarse timestamps.

A timestamp is coarse if it has no microseconds, so that two readings of the clock may be equal by chance.
"""

import datetime
import re
from collections import defaultdict
from typing import Any

from msgspec.structs import replace

from tokvcr.core.json_types import create_snapshot
from tokvcr.engine.measurement import Measurement, RetainedRequest
from tokvcr.normalization.canonical_json import MaskedValues, encode_recursively
from tokvcr.normalization.masking import mask_values

_TIME_OF_DAY = re.compile(
    r"(?<![\d:.])([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?(?![\d]|:\d)(?: ?([AaPp])[Mm]\b)?"
)
_MICROSECONDS_PATTERN = re.compile(r":\d\d[.,]\d{6}")
_PLACEHOLDER = "⟦timestamp⟧"
_MINUTES_PER_DAY = 24 * 60
# The longest expected delay between building a prompt and checking it.
_MAX_AGE_MINUTES = 5


def find_timestamps(value: Any, kind: str = "timestamp") -> list[str]:
    masked: MaskedValues = defaultdict(list)
    mask_values(encode_recursively(value), masked)
    return [timestamp.decode() for timestamp in masked[kind]]


def find_current_time(value: Any) -> str | None:
    """Return a timestamp of today, or a time of day that appears to come from the clock."""
    text = encode_recursively(value).decode(errors="replace")
    dated_timestamps = [
        timestamp for timestamp in find_timestamps(value) if re.search(r"(?<![\d.,])\d{4}", timestamp)
    ]
    if current := next(filter(_is_today, dated_timestamps), None):
        return current
    has_today = any(map(_is_today, find_timestamps(value, "date")))
    past_times = {match[0] for timestamp in dated_timestamps for match in _TIME_OF_DAY.finditer(timestamp)}
    times = (match for match in _TIME_OF_DAY.finditer(text) if match[0] not in past_times)
    return next((match[0] for match in times if _is_clock_time(match, has_today=has_today)), None)


def _is_clock_time(match: re.Match[str], *, has_today: bool) -> bool:
    hour, minute, second = (int(field or 0) for field in match.groups()[:3])
    if second and has_today:
        return True
    # Fixed text, such as opening hours, must not fail at that time of day.
    if not (second or minute % 15 or has_today):
        return False
    if match[4]:
        hour = hour % 12 + 12 * (match[4] in "Pp")
    return any(
        ((now.hour - hour) * 60 + now.minute - minute) % _MINUTES_PER_DAY <= _MAX_AGE_MINUTES
        for now in (datetime.datetime.now(), datetime.datetime.now(datetime.UTC))
    )


def _is_today(timestamp: str) -> bool:
    numbers = [int(number) for number in re.findall(r"\d+", _TIME_OF_DAY.sub("", timestamp))]
    # One day in each direction covers every time zone.
    for day in (datetime.date.today() + datetime.timedelta(offset) for offset in (-1, 0, 1)):
        if f"{day:%Y%m%d}" in timestamp or sorted(numbers[:3]) == sorted((day.year, day.month, day.day)):
            return True
        if day.ctime()[4:7] in timestamp and {day.year, day.day} <= set(numbers):
            return True
    return False


def has_coarse_clock(measurement: Measurement) -> bool:
    timestamps = _find_coarse_timestamps(measurement.load_original_request().body)
    return find_current_time(sorted(timestamps)) is not None


def mask_coarse_timestamps(measurement: Measurement) -> Measurement:
    """The request is masked each time that it is loaded, so that no copy stays in memory."""
    original = measurement.original_request or measurement.request

    def read_masked_snapshot() -> bytes:
        body = original.load().body
        if timestamps := _find_coarse_timestamps(body):
            # Longest first: a date may also be the start of a date and time.
            alternatives = "|".join(map(re.escape, sorted(timestamps, key=len, reverse=True)))
            body = _mask_strings(body, re.compile(alternatives))
        return create_snapshot(body)

    return replace(measurement, original_request=RetainedRequest(original.envelope, read_masked_snapshot))


def _find_coarse_timestamps(value: Any) -> set[str]:
    return {timestamp for timestamp in find_timestamps(value) if not _MICROSECONDS_PATTERN.search(timestamp)}


def _mask_strings(value: Any, pattern: re.Pattern[str]) -> Any:
    match value:
        case str():
            return pattern.sub(_PLACEHOLDER, value)
        case list():
            return [_mask_strings(item, pattern) for item in value]
        case dict():
            return {field: _mask_strings(item, pattern) for field, item in value.items()}
    return value
