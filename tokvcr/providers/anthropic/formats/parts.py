"""A request's tools, system prompt and messages, whether it is in the Messages or the Converse format."""

from collections.abc import Iterable
from typing import Any

from tokvcr.core.request import Body
from tokvcr.providers.common.bodies import as_list as as_list
from tokvcr.providers.common.bodies import summarize_message as summarize_message
from tokvcr.providers.common.breakdown import label_tool_names


def get_tools(body: Body) -> list[Any]:
    config = body.get("toolConfig")
    return as_list(config.get("tools") if isinstance(config, dict) else body.get("tools"))


def label_tools(tools: list[Any]) -> list[str]:
    specs: Iterable[Body] = (tool.get("toolSpec", tool) if isinstance(tool, dict) else {} for tool in tools)
    return label_tool_names(
        str(spec.get("name") or spec.get("type") or next(iter(spec), "unnamed")) for spec in specs
    )


def index_parts(body: Body) -> dict[str, Any]:
    """Each part under a label that reveals none of its text."""
    parts = {field: value for field, value in body.items() if field not in ("tools", "messages")}
    if isinstance(config := parts.get("toolConfig"), dict):
        parts["toolConfig"] = {field: value for field, value in config.items() if field != "tools"}
    parts |= {f"tool:{index}": tool for index, tool in enumerate(get_tools(body))}
    return parts | {f"message:{index}": item for index, item in enumerate(as_list(body.get("messages")))}
