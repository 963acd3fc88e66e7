"""Parses the front matter, imports and comments of Claude Code's Markdown files."""

import re
from contextlib import suppress
from typing import Any

import yaml

_OPENING_DELIMITER = re.compile(r"\A\s*---[ \t]*\n")
_CLOSING_DELIMITER = re.compile(r"^---[ \t]*$", re.MULTILINE)
_FIELD_START = re.compile(r"^(?=[\w-]+[ \t]*:)", re.MULTILINE)
_UNCLOSED_VALUE = re.compile(r"""\[[^\]]*|\{[^}]*|"[^"]*|'[^']*""")
_FENCE = r"^[ \t]*(?P<fence>`{3,}(?=[^`\n]*$)|~{3,})(?s:.*?)(?:\n[ \t]*(?P=fence)[`~]*[ \t]*$|\Z)"
_FENCE_OR_COMMENT = re.compile(rf"{_FENCE}|^ {{0,3}}<!--(?s:.*?)-->[ \t]*\n?", re.MULTILINE)
_CODE_SPAN = r"(?<!`)(?P<ticks>`+)(?!`)(?:[^\n]|\n(?!\n))+?(?<!`)(?P=ticks)(?!`)"
_CODE_OR_IMPORT = re.compile(rf"{_FENCE}|{_CODE_SPAN}|(?<![^\s*])@(?P<path>(?:\\ |[^\s\\`*])+)", re.MULTILINE)


def split_front_matter(text: str) -> tuple[dict[str, Any], str]:
    """Return the fields and the body. The message of the `ValueError` can follow a file name."""
    if not (opening := _OPENING_DELIMITER.match(text)):
        return {}, text
    if not (closing := _CLOSING_DELIMITER.search(text, opening.end())):
        raise ValueError("its front matter is not closed. Add a line with `---` after the last field.")
    source, body = text[opening.end() : closing.start()], text[closing.end() :].lstrip("\n")
    if (fields := _load_mapping(source)) is not None:
        return fields, body
    fields = {}
    for entry in _FIELD_START.split(source):
        fields |= _parse_field(entry)
    return fields, body


def get_text_field(fields: dict[str, Any], name: str) -> str:
    """Return the field `name` as a string, with list elements joined by commas."""
    value = fields.get(name, "")
    elements = value if isinstance(value, list) else [value]
    if not all(isinstance(element, str) for element in elements):
        raise ValueError(f"its front matter field `{name}` is not a string. Quote the value.")
    return ", ".join(elements).strip()


def strip_block_comments(text: str) -> str:
    return _FENCE_OR_COMMENT.sub(lambda match: match[0] if match["fence"] else "", text)


def find_imports(text: str) -> list[str]:
    """Return each distinct `@path` outside code, without its fragment or trailing punctuation."""
    paths = (match["path"] for match in _CODE_OR_IMPORT.finditer(text) if match["path"])
    cleaned = (path.partition("#")[0].rstrip(".,;:!?)").replace("\\ ", " ") for path in paths)
    return list(dict.fromkeys(filter(None, cleaned)))


def _load_mapping(source: str) -> dict[str, Any] | None:
    """Every scalar is loaded as a string. Return `None` if `source` is not a YAML mapping."""
    with suppress(yaml.YAMLError, RecursionError):
        if isinstance(fields := yaml.load(source, yaml.BaseLoader) or {}, dict):
            return fields
    return None


def _parse_field(entry: str) -> dict[str, Any]:
    """Accept an unquoted value that YAML rejects, such as `description: Use when: asked`."""
    if (fields := _load_mapping(entry)) is not None:
        return fields
    name, _, value = entry.partition(":")
    value = " ".join(line.strip() for line in value.strip().splitlines())
    if not _FIELD_START.match(entry) or _UNCLOSED_VALUE.fullmatch(value):
        line = entry.strip().partition("\n")[0]
        raise ValueError(
            f"its front matter is invalid at {line[:60]!r}. "
            "Write `name: value`, and close each quote and bracket."
        )
    return {name.strip(): value}
