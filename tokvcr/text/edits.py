"""Identifies an edit by the words that it removes and adds, whatever its field and surrounding text."""

import re
from collections.abc import Iterable
from zlib import crc32

CHECKSUM_LINE = "  (truncated; checksum {:08x})"

_MODULUS = 2**32
_CHECKSUM_PATTERN = re.compile(r"  \(truncated; checksum ([0-9a-f]{8})\)")
# Escapes, JSON keys and tags are skipped, so that text added as a block equals text added to a string.
_WORD_PATTERN = re.compile(r'\\[nrt]|"(?:type|role)": "\w+"|"\w+": |([\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+)')


def compute_checksum(old: str, new: str) -> int:
    """Return a difference of sums, so that the words that `old` and `new` share cancel out."""
    return (_sum_words(new) - _sum_words(old)) % _MODULUS


def identify_edit(diff: Iterable[str]) -> str:
    """Return an id for the result of `format_diff`, or "" if `diff` has no changed line."""
    checksums, changed_lines = [0], set()
    for line in diff:
        if line.startswith("@"):
            checksums.append(0)
        elif line.startswith(("-", "+")):
            checksums[-1] += _sum_words(line) if line[0] == "+" else -_sum_words(line)
            changed_lines.add(line)
        elif match := _CHECKSUM_PATTERN.fullmatch(line):
            checksums[-1] = int(match[1], 16)
    # A request may repeat one edit in several fields.
    total = sum({checksum % _MODULUS for checksum in checksums}) % _MODULUS
    # An edit of only punctuation, white space or order has no changed word.
    return f"{total:08x}" if total else "\n".join(sorted(changed_lines))


def _sum_words(text: str) -> int:
    return sum(crc32(word.encode()) for word in _WORD_PATTERN.findall(text))
