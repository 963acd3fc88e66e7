"""Suggests a remedy for a miss whose differences look random: a masking rule, or a stable order."""

import re
from collections import Counter

from tokvcr.text.diff import Change

_WORD = re.compile(r"([\w-]+(?:[.:][\w-]+)*)", re.ASCII)
_RUN = re.compile(r"([A-Za-z0-9]+)")
_RUN_CLASSES = (r"\d", "[0-9a-f]", "[0-9A-F]", "[A-Za-z0-9]")
_IDENTIFIER_WORDS = re.compile(r"(?:[-_]?[A-Z]?[a-z]{2,}+)++[-_]?[A-Z]?\d*")
_MIN_RANDOM_LENGTH = 5
_MIN_TOKEN_LENGTH = 10
_MAX_RULES = 5


def suggest_remedy(changes: list[Change]) -> list[str]:
    """`changes` are differences in the body only."""
    if _is_reordering(changes):
        return [
            "The two requests have the same items in a different order. If the items come from a set, "
            "whose order changes between runs, use sorted()."
        ]
    rules: dict[str | None, None] = {}
    for change in changes:
        old, new = _WORD.split(change.old or ""), _WORD.split(change.new or "")
        if old[::2] != new[::2]:
            return []
        rules |= dict.fromkeys(
            _infer_rule(*pair) for pair in zip(old, new, strict=True) if pair[0] != pair[1]
        )
    if not rules or None in rules or len(rules) > _MAX_RULES:
        return []
    return [
        "If that value changes on every run, mask it in pyproject.toml:",
        "  [tool.tokvcr.dehydrate]",
        *(f"  value{f'-{number}' if number > 1 else ''} = '{rule}'" for number, rule in enumerate(rules, 1)),
    ]


def _is_reordering(changes: list[Change]) -> bool:
    old = re.findall(r"\w+", " ".join(change.old or "" for change in changes))
    new = re.findall(r"\w+", " ".join(change.new or "" for change in changes))
    is_moved = any(change.old is None or change.new is None for change in changes)
    return bool(old) and (old != new or is_moved) and Counter(old) == Counter(new)


def _infer_rule(old: str, new: str) -> str | None:
    """Return a pattern for two words of one format, such as `req-81f3a0` and `req-07bc92`."""
    if len(old) == len(new) and _is_random_token(old) and _is_random_token(new):
        # As in a nanoid, any character of the next value may be `-` or `_`.
        return rf"(?<![A-Za-z0-9_-])[A-Za-z0-9_-]{{{len(old)}}}(?![A-Za-z0-9_-])"
    old_runs, new_runs = _RUN.split(old), _RUN.split(new)
    if old_runs[::2] != new_runs[::2] or not (re.search(r"\d", old) and re.search(r"\d", new)):
        return None
    pattern, random_length = "", 0
    for old_run, new_run in zip(old_runs, new_runs, strict=True):
        if old_run == new_run and not re.search(r"\d", old_run):
            pattern += re.escape(old_run).replace(r"\-", "-")
        else:
            members = next(
                members for members in _RUN_CLASSES if re.fullmatch(f"{members}+", old_run + new_run)
            )
            pattern += f"{members}{{{len(old_run)}}}" if len(old_run) == len(new_run) else f"{members}+"
            random_length += min(len(old_run), len(new_run))
    return rf"\b{pattern}\b" if random_length >= _MIN_RANDOM_LENGTH else None


def _is_random_token(word: str) -> bool:
    has_both_cases = word not in (word.lower(), word.upper())
    is_token = len(word) >= _MIN_TOKEN_LENGTH and re.fullmatch(r"[\w-]+", word) is not None
    return is_token and has_both_cases and not _IDENTIFIER_WORDS.fullmatch(word)
