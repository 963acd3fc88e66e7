"""Builds plain data from YAML parser events, without recursion and without constructing tagged objects.

A loader would also read `12:30` as 750 and `2024-01-02` as a date. cassetter writes YAML 1.2, where both are
strings. Only JSON literals are resolved here, and every writer quotes a string that resembles one.
"""

import base64
import re
from typing import Any

import yaml

from tokvcr.core.json_types import MAX_BYTES, MAX_DEPTH

# Allows for the cassette structure that encloses a request.
_MAX_CASSETTE_DEPTH = MAX_DEPTH + 10
_NODE_BYTES = 16
_LITERALS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+(?:e[-+][0-9]+)?)?")
_BINARY_TAGS = ("tag:yaml.org,2002:binary", "!binary")


def parse_yaml(text: str) -> Any:
    """Return the document, or raise `ValueError` with a message that can follow the file name."""
    try:
        return _build_document(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    except yaml.MarkedYAMLError as error:
        line = f" in line {error.problem_mark.line + 1:,}" if error.problem_mark else ""
        raise ValueError(f"it is not valid YAML ({error.problem}{line}).") from None
    except yaml.YAMLError:
        raise ValueError("it is not valid YAML (it contains a control character).") from None


def _build_document(events: Any) -> Any:
    items: list[Any] = []
    # For each open collection: its first event, its parent's items, and the document size before it.
    open_collections: list[tuple[Any, list[Any], int]] = []
    anchors: dict[str, tuple[Any, int]] = {}
    size = alias_size = 0
    for event in events:
        anchor, size_before = None, size
        if isinstance(event, yaml.ScalarEvent):
            value, anchor = _parse_scalar(event), event.anchor
            size += _NODE_BYTES + len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(open_collections) >= _MAX_CASSETTE_DEPTH:
                raise ValueError(f"it is nested more than {MAX_DEPTH} deep.")
            open_collections.append((event, items, size))
            items, size = [], size + _NODE_BYTES
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            value = _build_mapping(items) if isinstance(event, yaml.MappingEndEvent) else items
            start, items, size_before = open_collections.pop()
            anchor = start.anchor
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ValueError(f"its alias *{event.anchor} is undefined or recursive.")
            value, node_size = anchors[event.anchor]
            size, alias_size = size + node_size, alias_size + node_size
            if alias_size > MAX_BYTES:
                raise ValueError("its aliases expand to more than 64 MB.")
        else:
            continue
        if anchor:
            anchors[anchor] = value, size - size_before
        items.append(value)
    if len(items) > 1:
        raise ValueError("it contains several YAML documents; expected one.")
    return items[0] if items else None


def _parse_scalar(event: yaml.ScalarEvent) -> Any:
    if event.tag in _BINARY_TAGS:
        try:
            return base64.b64decode(event.value)
        except ValueError:
            raise ValueError("it has a binary value that is not base64.") from None
    if event.style or event.tag:
        return event.value
    if number := _NUMBER.fullmatch(event.value):
        return float(event.value) if number[1] else int(event.value)
    return _LITERALS.get(event.value, event.value)


def _build_mapping(items: list[Any]) -> dict[Any, Any]:
    try:
        return dict(zip(items[::2], items[1::2], strict=True))
    except TypeError:
        raise ValueError("it has a list or a mapping as a key.") from None
