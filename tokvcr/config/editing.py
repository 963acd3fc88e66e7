"""Edits `[tool.tokvcr]`, and keeps the file's comments, layout, line endings and BOM."""

import codecs
import tomllib
from collections.abc import Mapping
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Table

from tokvcr.text.decoding import decode_text


def set_settings(content: bytes, values: Mapping[str, Any]) -> bytes:
    """Return `content` with `values` set. The message of the `ValueError` can follow a file name."""
    original = decode_text(content)
    try:
        expected = tomllib.loads(original, parse_float=str)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it is not valid TOML: {error}.") from None
    if not isinstance(tool := expected.setdefault("tool", {}), dict):
        raise ValueError(f"`tool` is {tool!r}; expected a table.")
    has_table, table = "tokvcr" in tool, tool.setdefault("tokvcr", {})
    if all(table.get(name) == value for name, value in values.items()):
        return content
    table |= tomllib.loads(tomlkit.dumps(values), parse_float=str)

    # tomlkit ends new lines with LF.
    is_crlf = 0 < original.count("\r\n") == original.count("\n")
    text = original.replace("\r\n", "\n") if is_crlf else original
    for edit in (_update_table,) if has_table else (_append_table, _update_table):
        try:
            edited = edit(text, values)
            if tomllib.loads(edited, parse_float=str) == expected:
                bom = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
                return bom + (edited.replace("\n", "\r\n") if is_crlf else edited).encode()
        except TOMLKitError, tomllib.TOMLDecodeError:
            continue
    raise ValueError(
        f"its layout cannot be edited safely. Add to [tool.tokvcr]: {tomlkit.dumps(values).strip()}"
    )


def _append_table(text: str, values: Mapping[str, Any]) -> str:
    """The result is invalid if `tool` is an inline table."""
    line_break = "" if not text or text.endswith("\n") else "\n"
    separator = "" if not text.strip() or text.endswith("\n\n") else "\n"
    return text + line_break + separator + tomlkit.dumps({"tool": {"tokvcr": values}})


def _update_table(text: str, values: Mapping[str, Any]) -> str:
    document: Any = tomlkit.parse(text)
    table = document["tool"].setdefault("tokvcr", {})
    # Comments after a table's last value describe the next table, so new values precede them.
    body, trailer = table.value.body if isinstance(table, Table) else [], []
    while body and body[-1][0] is None:
        trailer.append(body.pop())
    table.update(values)
    body += reversed(trailer)
    return tomlkit.dumps(document)
