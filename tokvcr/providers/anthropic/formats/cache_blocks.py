"""A request as the sequence of blocks that the prompt cache matches, with its breakpoints."""

import hashlib
import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from tokvcr.core.caching import CACHE_LAYERS, CacheBlock, CachePrompt
from tokvcr.core.registry import get_provider
from tokvcr.core.request import Body, CountRequest
from tokvcr.manifests import get_public_backend_name
from tokvcr.providers.anthropic.formats import caching
from tokvcr.providers.anthropic.formats.parts import as_list, get_tools
from tokvcr.providers.anthropic.formats.thinking_history import is_thinking_block
from tokvcr.providers.anthropic.models import parse_claude_version

_MAX_BREAKPOINTS = 4
_LAST_BEDROCK_VERSION_WITHOUT_AUTOMATIC_CACHING = (4, 6)


def build_cache_prompt(request: CountRequest, model: str) -> CachePrompt:
    body, digest = request.body, hashlib.sha256()
    blocks: list[CacheBlock] = []
    markers: list[tuple[str, str]] = []
    for layer in CACHE_LAYERS:
        digest.update(json.dumps([layer, caching.get_cache_settings(body, layer)]).encode())
        for location, envelope, block, is_rendered in _iterate_blocks(body, layer, model):
            if is_rendered and not (isinstance(block, dict) and "cachePoint" in block):
                content = caching.normalize_value(block)
                digest.update(json.dumps([envelope, content]).encode())
                blocks.append(CacheBlock(layer, location, envelope.get("role"), content, digest.digest()))
            # A marker that is not itself in the prompt ends the prefix at the block before it.
            for ttl in _find_ttls(block):
                markers.append((location, ttl))
                if blocks:
                    blocks[-1] = blocks[-1]._replace(ttl=ttl)
    if not (body.get("cache_control") and blocks):
        return CachePrompt(blocks, _find_marker_error(markers))
    ttl = _get_ttl(body["cache_control"])
    error = _find_automatic_error(request, model, blocks[-1], len(markers))
    blocks[-1] = blocks[-1]._replace(ttl=ttl)
    return CachePrompt(blocks, error or _find_marker_error([*markers, ("the top-level cache_control", ttl)]))


def estimate_cache_blocks(
    request: CountRequest, model: str, blocks: list[CacheBlock], total: int
) -> list[float]:
    tools = [block.content for block in blocks if block.layer == "tools"]
    # The estimator reports by message, so each block becomes a message.
    messages = [{"role": block.role or "user", "content": [block.content]} for block in blocks[len(tools) :]]
    body = {field: value for field, value in request.body.items() if field != "system"}
    if tools:
        body |= (
            {"toolConfig": body["toolConfig"] | {"tools": tools}}
            if "toolConfig" in body
            else {"tools": tools}
        )
    tokens, unknown_counts = get_provider(request.backend).estimate_known_parts(
        model, body | {"messages": messages}, use_tokenizer=False
    )
    # Content of unknown size, such as a PDF, accounts for the rest of `total`.
    unknown_size = max(total - sum(tokens.values()), 0) / max(sum(unknown_counts.values()), 1)
    sizes = {label: size + unknown_counts[label] * unknown_size for label, size in tokens.items()}
    tool_size = sum(size for label, size in sizes.items() if label.startswith("tool"))
    lengths = [len(json.dumps(tool)) for tool in tools]
    total_length = sum(lengths)
    weights = [tool_size * length / total_length for length in lengths]
    weights += [sizes[f"message:{index}"] for index in range(len(messages))]
    if messages:
        weights[len(tools)] += sizes["request overhead"]
    return weights


def _iterate_blocks(body: Body, layer: str, model: str) -> Iterator[tuple[str, Body, Any, bool]]:
    """Yield each block's location, its message's other fields, the block, and whether the model reads it."""
    if layer == "tools":
        for index, tool in enumerate(get_tools(body)):
            yield f"tools[{index}]", {}, tool, not tool.get("defer_loading")
    elif layer == "system":
        system = body.get("system")
        for index, block in enumerate(caching.to_blocks(system)):
            yield f"system[{index}]", {}, block, index > 0 or not caching.has_billing_header(system)
    else:
        stripped_count = caching.count_stripped_messages(body, model)
        for message_index, message in enumerate(body["messages"]):
            envelope = caching.normalize_value(message | {"content": None})
            for index, block in enumerate(caching.to_blocks(message.get("content"))):
                is_stripped = message_index < stripped_count and is_thinking_block(block)
                yield f"messages[{message_index}].content[{index}]", envelope, block, not is_stripped


def _find_ttls(block: Any) -> Iterator[str]:
    if isinstance(block, dict):
        for child in as_list(block.get("content")):
            yield from _find_ttls(child)
        if block.get("cache_control") or "cachePoint" in block:
            yield _get_ttl(block.get("cache_control") or block.get("cachePoint"))


def _get_ttl(marker: Any) -> str:
    return "1h" if isinstance(marker, dict) and marker.get("ttl") == "1h" else "5m"


def _find_marker_error(markers: list[tuple[str, str]]) -> str | None:
    if len(markers) > _MAX_BREAKPOINTS:
        return (
            f"The request has {len(markers)} cache breakpoints, "
            f"and the service takes at most {_MAX_BREAKPOINTS}."
        )
    for (earlier, earlier_ttl), (later, later_ttl) in pairwise(markers):
        if (earlier_ttl, later_ttl) == ("5m", "1h"):
            return (
                f"The service rejects ttl='1h' at {later} after ttl='5m' at {earlier}. "
                "Put the breakpoints with the longer TTL first."
            )
    return None


def _find_automatic_error(
    request: CountRequest, model: str, last_block: CacheBlock, explicit_count: int
) -> str | None:
    version, ttl = parse_claude_version(model), _get_ttl(request.body["cache_control"])
    is_bedrock = get_public_backend_name(request.backend) == "bedrock"
    if is_bedrock and version and version <= _LAST_BEDROCK_VERSION_WITHOUT_AUTOMATIC_CACHING:
        return (
            "Bedrock does not support a top-level cache_control on Claude 4.6 or earlier. "
            f"Move it to {last_block.location}."
        )
    if explicit_count >= _MAX_BREAKPOINTS:
        return (
            f"The request has {explicit_count} cache breakpoints and a top-level cache_control, "
            f"and the service takes at most {_MAX_BREAKPOINTS} in all. Remove one."
        )
    if last_block.ttl not in (None, ttl):
        return (
            f"The top-level cache_control has ttl={ttl!r}, which conflicts with ttl={last_block.ttl!r} "
            f"at {last_block.location}. Use the same TTL for both."
        )
    return None
