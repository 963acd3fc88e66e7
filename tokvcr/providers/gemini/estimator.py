"""Estimates a Gemini request by the byte rule. google-genai's tokenizer downloads its vocabulary."""

from typing import Any

from tokvcr.core.protocols import REQUEST_OVERHEAD
from tokvcr.core.request import Body
from tokvcr.models.names import canonicalize_name
from tokvcr.providers.common.breakdown import TOOL_OVERHEAD
from tokvcr.providers.common.estimates import Estimator, Part, Parts, as_items
from tokvcr.providers.common.images import parse_image_size
from tokvcr.providers.gemini.breakdown import find_last_prompt_index, get_parts, index_tools
from tokvcr.providers.gemini.request_format import find_server_state, select_prompt_fields

_ESTIMATED_FIELDS = ("systemInstruction", "contents", "tools", "generationConfig")
_DECLARATION_FIELDS = ("name", "description", "parameters", "parametersJsonSchema")
_PART_FIELDS = ("text", "functionCall", "functionResponse", "executableCode", "codeExecutionResult")
# From Google's guide to tokens, for Gemini 2. Recorded counts contradict its formula for larger images.
_SMALL_IMAGE_PIXELS, _SMALL_IMAGE_TOKENS = 384, 258


class GeminiEstimator(Estimator):
    # Fitted to recorded counts. `benchmarks/provider_estimates.py` measures the error.
    element_tokens = {"message": 1, "schema keyword": 1}  # noqa: RUF012

    def split_request(self, model: str, body: Body, parts: Parts) -> None:
        body = select_prompt_fields(body)
        blocks = get_parts(body.get("systemInstruction"))
        for index, block in enumerate(blocks):
            _add_block(parts[f"system:{index}" if len(blocks) > 1 else "system"], block, model)
        for label, tool in (tools := index_tools(body)).items():
            _add_tool(parts[label], tool)
        if tools:
            parts[TOOL_OVERHEAD] = Part()
        contents = as_items(body.get("contents"))
        last_prompt_index = find_last_prompt_index(contents)
        for index, content in enumerate(contents):
            part = parts[f"message:{index}"]
            part.elements["message"] += 1
            for block in get_parts(content) or [content]:
                _add_block(part, block, model, is_current_turn=index >= last_prompt_index)

        overhead = parts[REQUEST_OVERHEAD]
        if server_state := find_server_state(body):
            overhead.unknown_items.append(server_state)
        overhead.add_options(body, _ESTIMATED_FIELDS)
        # A response schema is an option: recorded prompt counts do not include it.
        if isinstance(config := body.get("generationConfig"), dict):
            overhead.add_options(config, ())


def _add_tool(part: Part, tool: Body) -> None:
    match tool:
        case {"functionDeclarations": [dict(declaration)]}:
            part.add_schema([declaration.get(name) for name in _DECLARATION_FIELDS])
            part.add_options(declaration, _DECLARATION_FIELDS)
        case _:
            part.unknown_items.append(tool)


def _add_block(part: Part, block: Any, model: str, *, is_current_turn: bool = True) -> None:
    match block:
        case str():
            part.texts.append(block)
            return
        case {"thought": True}:
            part.add_opaque(block, None if is_current_turn else 0)
        case (
            {"text": str(text)}
            | {"executableCode": {"code": str(text)}}
            | {"codeExecutionResult": {"output": str(text)}}
        ):
            part.texts.append(text)
        case {"functionCall": dict(call)} | {"functionResponse": dict(call)}:
            part.add_json([call.get("name"), call.get("args") or call.get("response")])
            # A result may contain media.
            part.unknown_items += as_items(call.get("parts"))
        case {"inlineData": {"data": str(data)}}:
            size = parse_image_size(data) if canonicalize_name(model).startswith("gemini-2") else None
            part.add_opaque(block, _SMALL_IMAGE_TOKENS if size and max(size) <= _SMALL_IMAGE_PIXELS else None)
            return
        case _:
            part.unknown_items.append(block)
            return
    if signature := block.get("thoughtSignature"):
        # In recorded usage, the Developer API counts the reasoning of the current turn, and Vertex does not.
        part.add_opaque(signature, None if is_current_turn else 0)
    part.add_options(block, (*_PART_FIELDS, "thought", "thoughtSignature"))


ESTIMATOR = GeminiEstimator()
