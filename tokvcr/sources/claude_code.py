"""Discovers the context that Claude Code loads in a directory."""

import os
from pathlib import Path

import msgspec

from tokvcr.sources.files import ProjectReader
from tokvcr.sources.instructions import load_instructions
from tokvcr.sources.items import ContextItem
from tokvcr.sources.markdown import get_text_field, split_front_matter

_MAX_DESCRIPTION_LENGTH = 1536


class _McpConfig(msgspec.Struct, rename="camel"):
    mcp_servers: dict[str, msgspec.Raw] = {}


def discover_items(directory: Path, *, include_home: bool = False) -> tuple[list[ContextItem], list[str]]:
    """Return the instruction files, rules, skills and subagents for `directory`, and the problems."""
    reader = ProjectReader(directory, include_home=include_home)
    parents = [reader.directory, reader.root, *([reader.home_directory] if include_home else [])]
    config_directories = [parent / ".claude" for parent in dict.fromkeys(parents)]
    items = load_instructions(reader, config_directories)
    for config_directory in config_directories:
        items += _load_definitions(reader, config_directory)
    return items, reader.problems


def find_server_names(directory: Path) -> tuple[list[str], list[str]]:
    """Return the server names in the project's `.mcp.json`, and the problems. Starts no server."""
    reader = ProjectReader(directory)
    names: list[str] = []
    for parent in dict.fromkeys([reader.directory, reader.root]):
        if (path := parent / ".mcp.json").exists():
            with reader.collect_errors(path):
                names += msgspec.json.decode(reader.read_file(path), type=_McpConfig).mcp_servers
    return list(dict.fromkeys(names)), reader.problems


def _load_definitions(reader: ProjectReader, config_directory: Path) -> list[ContextItem]:
    """Load skills and subagents. Each has a listing entry, and a body that loads on demand."""
    items = []
    for directory in sorted(config_directory.glob("skills/*")):
        if os.path.lexists(path := directory / "SKILL.md"):
            with reader.collect_errors(path):
                items += _parse_skill(reader.read_file(path), directory.name, reader.format_path(path))
    for path in reader.find_markdown_files(config_directory / "agents"):
        with reader.collect_errors(path):
            items += _parse_subagent(reader.read_file(path), reader.format_path(path))
    return items


def _parse_skill(text: str, directory_name: str, owner: str) -> list[ContextItem]:
    fields, body = split_front_matter(text)
    name = get_text_field(fields, "name") or directory_name
    body_items = _build_body_items("skill-body", name, body, owner)
    if get_text_field(fields, "disable-model-invocation").lower() == "true":
        return body_items
    description = get_text_field(fields, "description") or body.strip().partition("\n\n")[0]
    if when_to_use := get_text_field(fields, "when_to_use"):
        description += f" - {when_to_use}"
    notes: tuple[str, ...] = ()
    if len(description) > _MAX_DESCRIPTION_LENGTH:
        notes = (
            f"The description is cut from {len(description):,} to {_MAX_DESCRIPTION_LENGTH:,} characters.",
        )
        description = description[: _MAX_DESCRIPTION_LENGTH - 1] + "…"
    entry = f"- {name}: {description}"
    return [ContextItem("skill", name, not fields.get("paths"), entry, owner=owner, notes=notes), *body_items]


def _parse_subagent(text: str, owner: str) -> list[ContextItem]:
    fields, body = split_front_matter(text)
    if not fields:
        # Documentation, such as a README, is not a definition.
        return []
    name, description = get_text_field(fields, "name"), get_text_field(fields, "description")
    if not (name and description):
        missing_field = "description" if name else "name"
        raise ValueError(f"its front matter has no `{missing_field}`, which a subagent requires. Add it.")
    entry = f"- {name}: {description} (Tools: {get_text_field(fields, 'tools') or 'All tools'})"
    body_items = _build_body_items("subagent-body", name, body, owner)
    return [ContextItem("subagent", name, True, entry, owner=owner), *body_items]


def _build_body_items(kind: str, name: str, body: str, owner: str) -> list[ContextItem]:
    return [ContextItem(kind, name, False, body, owner=owner)] if body.strip() else []
