"""Sanitizes user text for display, and measures it in terminal columns."""

import re
from unicodedata import category, east_asian_width

from tokvcr.redaction.secrets import redact_output

# Control characters except the newline, Unicode line separators, bidi controls, and lone surrogates.
# Not compiled here, because every pytest run imports this module.
_CONTROL_PATTERN = r"[\x00-\t\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def sanitize_text(text: str) -> str:
    """Return `text` with secrets redacted and control characters escaped."""
    return escape_controls(redact_output(text))


def escape_controls(text: str) -> str:
    """Escape every control character except the newline."""
    return re.sub(_CONTROL_PATTERN, lambda match: ascii(match[0])[1:-1], text)


def sanitize_line(text: str) -> str:
    return text if text.isprintable() else escape_controls(text).replace("\n", r"\n")


def truncate_text(text: str, limit: int) -> str:
    """Remove the middle, because a test id starts with its file and ends with its parameters."""
    if len(text) <= limit:
        return text
    half = (limit - 3) // 2
    return f"{text[:half]}...{text[-half:]}"


def measure_width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_measure_character, text))


def _measure_character(character: str) -> int:
    if category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if east_asian_width(character) in "WF" else 1
