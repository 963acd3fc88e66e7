"""Converts a Bedrock Converse request to the Messages format. A field with no equivalent is an error."""

import base64
import json
from typing import Any

from tokvcr.core.request import Body
from tokvcr.errors import UncountableError
from tokvcr.providers.anthropic.formats.parts import as_list

OPTIONS_FIELD = "additionalModelRequestFields"

_PROMPT_FIELDS = {"messages": list, "system": list, "toolConfig": dict, "outputConfig": dict}
# These configure the call, and add nothing to the prompt.
_GENERATION_FIELDS = (
    *("modelId", "inferenceConfig", "guardrailConfig", "projectIdentifier", "requestMetadata"),
    *("additionalModelResponseFieldPaths", "performanceConfig", "serviceTier"),
)
_TEXT_FORMATS = ("txt", "md", "csv", "html")
_TYPE_NAMES = {dict: "an object", list: "a list", str: "a string", bool: "a boolean", int: "an integer"}
# Location kind: the citation's type, the name of its index in each format, and the unit of its range.
_CITATION_LOCATIONS = {
    "documentChar": ("char_location", "documentIndex", "document_index", "char_index"),
    "documentPage": ("page_location", "documentIndex", "document_index", "page_number"),
    "documentChunk": ("content_block_location", "documentIndex", "document_index", "block_index"),
    "searchResultLocation": (
        "search_result_location",
        "searchResultIndex",
        "search_result_index",
        "block_index",
    ),
}


def is_converse(body: Body) -> bool:
    """Whether `body` has a field that only Converse has, or content blocks of which none has a `type`."""
    if any(field in body for field in ("toolConfig", "outputConfig", OPTIONS_FIELD, *_GENERATION_FIELDS)):
        return True
    messages = [message for message in as_list(body.get("messages")) if isinstance(message, dict)]
    contents = [body.get("system"), *(message.get("content") for message in messages)]
    blocks = [block for content in contents for block in as_list(content)]
    return bool(blocks) and all(isinstance(block, dict) and "type" not in block for block in blocks)


def select_prompt_fields(body: Body) -> Body:
    """`body` without its generation settings. Raises `UncountableError` for an unknown top-level field."""
    fields = {
        name: value
        for name, value in body.items()
        if name not in _GENERATION_FIELDS and (name, value) != ("promptVariables", {})
    }
    return _read_fields(fields, "", {}, _PROMPT_FIELDS | {OPTIONS_FIELD: dict})


def to_messages(body: Body) -> Body:
    """Raise `UncountableError`, naming the field, if the result would lack anything that the model reads."""
    request = select_prompt_fields(body)
    converted: Body = {"messages": []}
    for index, message in enumerate(request.get("messages", [])):
        path = f"messages[{index}]"
        fields = _read_fields(message, path, {"role": str, "content": list})
        content = _convert_blocks(fields["content"], f"{path}.content")
        converted["messages"].append({"role": fields["role"], "content": content})
    if request.get("system"):
        converted["system"] = _convert_blocks(request["system"], "system")
    if request.get("toolConfig"):
        converted |= _convert_tool_config(request["toolConfig"])
    if request.get("outputConfig"):
        converted["output_config"] = _convert_output_config(request["outputConfig"])
    return _merge_options(request.get(OPTIONS_FIELD, {}), converted, OPTIONS_FIELD)


def _merge_options(options: Body, converted: Body, path: str) -> Body:
    merged = options | converted
    for name, value in converted.items():
        if name not in options or options[name] == value:
            continue
        if name == "tools" and isinstance(options[name], list):
            # Anthropic-defined tools are declared in the options, beside those of `toolConfig`.
            merged[name] = [*options[name], *value]
        elif isinstance(options[name], dict) and isinstance(value, dict):
            merged[name] = _merge_options(options[name], value, f"{path}.{name}")
        else:
            raise _build_error(f"{path}.{name}", "conflicts with the Converse field that sets the same value")
    return merged


def _convert_tool_config(value: Any) -> Body:
    config = _read_fields(value, "toolConfig", {"tools": list}, {"toolChoice": dict})
    converted: Body = {"tools": _convert_blocks(config["tools"], "toolConfig.tools")}
    if config.get("toolChoice"):
        kind, choice, path = _read_union(config["toolChoice"], "toolConfig.toolChoice")
        if kind not in ("auto", "any", "tool"):
            raise _build_error(path, "is an unknown field")
        converted["tool_choice"] = {"type": kind, **_read_fields(choice, path, {}, {"name": str})}
    return converted


def _convert_output_config(value: Any) -> Body:
    config = _read_fields(value, "outputConfig", {}, {"textFormat": dict, "effort": str})
    if "textFormat" not in config:
        return config
    path = "outputConfig.textFormat"
    text_format = _read_fields(config.pop("textFormat"), path, {"structure": dict}, {"type": str})
    if text_format.get("type", "json_schema") != "json_schema":
        raise _build_error(f"{path}.type", f"is {text_format['type']!r}, not 'json_schema'")
    structure = _read_fields(text_format["structure"], f"{path}.structure", {"jsonSchema": dict})
    path += ".structure.jsonSchema"
    # The model reads neither `name` nor `description`: recorded usage equals that of the bare schema.
    fields = _read_fields(structure["jsonSchema"], path, {"schema": str}, {"name": str, "description": str})
    try:
        schema = _check_type(json.loads(fields["schema"]), f"{path}.schema", dict)
    except json.JSONDecodeError as error:
        raise _build_error(f"{path}.schema", f"is not JSON ({error})") from None
    return config | {"format": {"type": "json_schema", "schema": schema}}


def _convert_blocks(blocks: list[Any], path: str) -> list[Body]:
    converted: list[Body] = []
    for index, block in enumerate(blocks):
        kind, value, value_path = _read_union(block, f"{path}[{index}]")
        if kind != "cachePoint":
            converted.append(_convert_block(kind, value, value_path))
            continue
        cache_point = _read_fields(value, value_path, {}, {"type": str, "ttl": str})
        if converted:
            converted[-1]["cache_control"] = cache_point | {"type": "ephemeral"}
    return converted


def _convert_block(kind: str, value: Any, path: str) -> Body:
    match kind:
        case "text":
            return {"type": "text", "text": _check_type(value, path, str)}
        case "json":
            return {"type": "text", "text": json.dumps(value, ensure_ascii=False)}
        case "guardContent":
            return _convert_guard_content(value, path)
        case "toolSpec":
            optional = {"description": str, "strict": bool}
            spec = _read_fields(value, path, {"name": str, "inputSchema": dict}, optional)
            schema = _read_fields(spec.pop("inputSchema"), f"{path}.inputSchema", {"json": dict})
            return spec | {"input_schema": schema["json"]}
        case "toolUse":
            use = _read_fields(value, path, {"toolUseId": str, "name": str, "input": object}, {"type": str})
            _check_client_tool(use, path, "tool_use")
            return {"type": "tool_use", "id": use["toolUseId"], "name": use["name"], "input": use["input"]}
        case "toolResult":
            return _convert_tool_result(value, path)
        case "toolAddition" | "toolRemoval":
            return _convert_tool_change(kind, value, path)
        case "reasoningContent":
            return _convert_reasoning(value, path)
        case "image":
            image = _read_fields(value, path, {"format": str, "source": dict})
            source = _read_fields(image["source"], f"{path}.source", {"bytes": str})
            return {
                "type": "image",
                "source": _build_source("base64", f"image/{image['format']}", source["bytes"]),
            }
        case "document":
            return _convert_document(value, path)
        case "searchResult":
            required = {"source": str, "title": str, "content": list}
            result = _read_fields(value, path, required, {"citations": dict})
            content = _convert_blocks(result["content"], f"{path}.content")
            return {"type": "search_result", **result, "content": content}
        case "citationsContent":
            return _convert_cited_text(value, path)
    raise _build_error(path, "has no equivalent")


def _convert_guard_content(value: Any, path: str) -> Body:
    kind, content, path = _read_union(value, path)
    if kind == "text":
        # Only the guardrail reads `qualifiers`.
        content = _read_fields(content, path, {"text": str}, {"qualifiers": list})["text"]
    return _convert_block(kind, content, path)


def _check_client_tool(fields: Body, path: str, block_type: str) -> None:
    if fields.get("type", block_type) != block_type:
        raise _build_error(f"{path}.type", f"is {fields['type']!r}, which has no equivalent")


def _convert_tool_result(value: Any, path: str) -> Body:
    result = _read_fields(value, path, {"toolUseId": str, "content": list}, {"status": str, "type": str})
    _check_client_tool(result, path, "tool_result")
    content = _convert_blocks(result["content"], f"{path}.content")
    error_flag = {"is_error": True} if result.get("status") == "error" else {}
    return {"type": "tool_result", "tool_use_id": result["toolUseId"], "content": content, **error_flag}


def _convert_tool_change(kind: str, value: Any, path: str) -> Body:
    reference = _read_fields(value, path, {"tool": dict})["tool"]
    tool = _read_fields(reference, f"{path}.tool", {}, {"type": str, "name": str, "serverName": str})
    if "serverName" in tool:
        tool["server_name"] = tool.pop("serverName")
        tool.setdefault("type", "mcp_tool_reference" if "name" in tool else "mcp_toolset_reference")
    block_type = "tool_addition" if kind == "toolAddition" else "tool_removal"
    return {"type": block_type, "tool": {"type": "tool_reference", **tool}}


def _convert_reasoning(value: Any, path: str) -> Body:
    kind, content, path = _read_union(value, path)
    if kind == "redactedContent":
        return {"type": "redacted_thinking", "data": _check_type(content, path, str)}
    if kind != "reasoningText":
        raise _build_error(path, "is an unknown field")
    reasoning = _read_fields(content, path, {"text": str}, {"signature": str})
    return {"type": "thinking", "thinking": reasoning["text"], "signature": reasoning.get("signature", "")}


def _convert_document(value: Any, path: str) -> Body:
    optional = {"format": str, "context": str, "citations": dict}
    document = _read_fields(value, path, {"name": str, "source": dict}, optional)
    source = _convert_document_source(document.pop("source"), f"{path}.source", document.pop("format", None))
    return {"type": "document", "title": document.pop("name"), "source": source, **document}


def _convert_document_source(value: Any, path: str, file_format: str | None) -> Body:
    kind, data, path = _read_union(value, path)
    if kind == "text":
        return _build_source("text", "text/plain", _check_type(data, path, str))
    if kind == "content":
        return {"type": "content", "content": _convert_blocks(_check_type(data, path, list), path)}
    if kind != "bytes":
        raise _build_error(path, "has no equivalent")
    if file_format == "pdf":
        return _build_source("base64", "application/pdf", _check_type(data, path, str))
    if file_format not in _TEXT_FORMATS:
        raise _build_error(path, f"has the format {file_format!r}, which has no equivalent")
    _check_type(data, path, str)
    try:
        return _build_source("text", "text/plain", base64.b64decode(data).decode())
    except ValueError:
        raise _build_error(path, "is not base64-encoded UTF-8 text") from None


def _convert_cited_text(value: Any, path: str) -> Body:
    fields = _read_fields(value, path, {"content": list}, {"citations": list})
    block: Body = {"type": "text", "text": _join_texts(fields["content"], f"{path}.content")}
    for index, citation in enumerate(fields.get("citations", [])):
        block.setdefault("citations", []).append(_convert_citation(citation, f"{path}.citations[{index}]"))
    return block


def _convert_citation(value: Any, path: str) -> Body:
    optional = {"title": str, "source": str, "sourceContent": list}
    citation = _read_fields(value, path, {"location": dict}, optional)
    kind, location, location_path = _read_union(citation["location"], f"{path}.location")
    if kind not in _CITATION_LOCATIONS:
        raise _build_error(location_path, "has no equivalent")
    citation_type, converse_index, messages_index, unit = _CITATION_LOCATIONS[kind]
    location = _read_fields(location, location_path, {converse_index: int, "start": int, "end": int})
    if kind == "searchResultLocation":
        labels = {"source": citation.get("source", ""), "title": citation.get("title")}
    elif citation.get("source"):
        raise _build_error(f"{path}.source", "has no equivalent in a document citation")
    else:
        labels = {"document_title": citation.get("title")}
    return {
        "type": citation_type,
        "cited_text": _join_texts(citation.get("sourceContent", []), f"{path}.sourceContent"),
        messages_index: location[converse_index],
        **labels,
        f"start_{unit}": location["start"],
        f"end_{unit}": location["end"],
    }


def _join_texts(items: list[Any], path: str) -> str:
    return "".join(
        _read_fields(item, f"{path}[{index}]", {"text": str})["text"] for index, item in enumerate(items)
    )


def _build_source(kind: str, media_type: str, data: str) -> Body:
    return {"type": kind, "media_type": media_type, "data": data}


def _read_fields(
    value: Any, path: str, required: dict[str, Any], optional: dict[str, Any] | None = None
) -> Body:
    """A copy of the object `value` without its nulls, checked against the types of the known fields."""
    types = required | (optional or {})
    fields = {name: item for name, item in _check_type(value, path, dict).items() if item is not None}
    for name in (*fields, *required):
        field_path = f"{path}.{name}".lstrip(".")
        if name not in types:
            raise _build_error(field_path, "has no equivalent")
        if name not in fields:
            raise _build_error(field_path, "is missing")
        _check_type(fields[name], field_path, types[name])
    return fields


def _read_union(value: Any, path: str) -> tuple[str, Any, str]:
    """Return the name, value and path of the one member that the union `value` sets."""
    if len(_check_type(value, path, dict)) != 1:
        raise _build_error(path, f"must have exactly one field, not {list(value)}")
    [(kind, member)] = value.items()
    return kind, member, f"{path}.{kind}"


def _check_type[T](value: Any, path: str, expected: type[T]) -> T:
    if not isinstance(value, expected):
        raise _build_error(path, f"must be {_TYPE_NAMES[expected]}, not {type(value).__name__}")
    return value


def _build_error(path: str, problem: str) -> UncountableError:
    return UncountableError(
        f"This Converse request cannot be converted to the Messages format for counting: {path} {problem}."
    )
