"""The `RequestFormat` for Messages and Converse bodies, which have the same top-level structure."""

from typing import Any

from tokvcr.core.protocols import RequestFormat
from tokvcr.core.request import Body, CountRequest
from tokvcr.providers.anthropic.formats import breakdown, cache_blocks, caching
from tokvcr.providers.anthropic.formats.layout import LAYOUT
from tokvcr.providers.anthropic.formats.parts import as_list, get_tools, label_tools, summarize_message
from tokvcr.providers.anthropic.formats.thinking_history import get_options

_GENERATION_OPTIONS = ("max_tokens", "temperature", "top_p", "top_k", "inference_geo", "speed")


class _MessagesCaching:
    cache_breakpoint_hint = 'Put cache_control={"type": "ephemeral"} on the last block that stays the same.'

    find_cache_prefixes = staticmethod(caching.find_cache_prefixes)
    count_cache_prefix = staticmethod(caching.count_cache_prefix)
    build_cache_prompt = staticmethod(cache_blocks.build_cache_prompt)
    estimate_cache_blocks = staticmethod(cache_blocks.estimate_cache_blocks)
    align_cache_prefixes = staticmethod(caching.align_cache_prefixes)
    get_cache_settings = staticmethod(caching.get_cache_settings)
    get_cache_ttl = staticmethod(caching.get_cache_ttl)


class MessagesFormat(RequestFormat):
    layout = LAYOUT
    caching = _MessagesCaching()

    list_breakdown_methods = staticmethod(breakdown.list_breakdown_methods)
    summarize_message = staticmethod(summarize_message)
    restore_message_indexes = staticmethod(breakdown.restore_message_indexes)

    def build_text_body(self, text: str) -> Body:
        return {"messages": [{"role": "user", "content": text}]}

    def has_prompt(self, body: Body) -> bool:
        return "messages" in body

    def get_tool_labels(self, body: Body) -> list[str]:
        return label_tools(get_tools(body))

    def get_messages(self, body: Body) -> list[Any]:
        return as_list(body.get("messages"))

    def get_generation_options(self, request: CountRequest) -> Body:
        options = get_options(request)
        return {name: options[name] for name in _GENERATION_OPTIONS if options.get(name) is not None}


class _FallbackFormat(MessagesFormat):
    is_fallback = True


class ConverseFormat(MessagesFormat):
    def build_text_body(self, text: str) -> Body:
        return {"messages": [{"role": "user", "content": [{"text": text}]}]}

    def get_generation_options(self, request: CountRequest) -> Body:
        config = request.body.get("inferenceConfig") or {}
        options = {"temperature": config.get("temperature"), "top_p": config.get("topP")}
        options = {name: value for name, value in options.items() if value is not None}
        return options | super().get_generation_options(request)


FORMATS: dict[str, RequestFormat] = {
    **dict.fromkeys(("messages", "profile", "malformed"), MessagesFormat()),
    "generation": _FallbackFormat(),
    "converse": ConverseFormat(),
}
