"""The `RequestFormat` of the Responses API and of Chat Completions."""

from typing import Any

from tokvcr.core.protocols import BreakdownMethod, RequestFormat
from tokvcr.core.request import Body, CountRequest
from tokvcr.providers.common.bodies import as_list, as_object, summarize_message
from tokvcr.providers.openai import breakdown
from tokvcr.providers.openai.layouts import CHAT_LAYOUT, RESPONSES_LAYOUT

_OUTPUT_LIMIT_FIELDS = ("max_output_tokens", "max_completion_tokens", "max_tokens")


class _OpenAIFormat(RequestFormat):
    summarize_message = staticmethod(summarize_message)

    def get_tool_labels(self, body: Body) -> list[str]:
        return list(breakdown.index_tools(list(map(as_object, as_list(body.get("tools"))))))

    @staticmethod
    def get_item_name(field: str, item: Body) -> Any:
        return breakdown.get_tool_name(item) if field in ("tools", "functions") else None

    def get_generation_options(self, request: CountRequest) -> Body:
        body = request.body
        options = {name: body.get(name) for name in ("temperature", "top_p")}
        options["max_tokens"] = next(filter(None, map(body.get, _OUTPUT_LIMIT_FIELDS)), None)
        return {name: value for name, value in options.items() if value is not None}


class ResponsesFormat(_OpenAIFormat):
    layout = RESPONSES_LAYOUT

    def build_text_body(self, text: str) -> Body:
        return {"input": [{"role": "user", "content": text}]}

    def get_messages(self, body: Body) -> list[Any]:
        items = body.get("input")
        return [{"role": "user", "content": items}] if isinstance(items, str) else as_list(items)

    def list_breakdown_methods(self, body: Body) -> list[BreakdownMethod]:
        return [breakdown.compute_breakdown]

    def has_prompt(self, body: Body) -> bool:
        return any(
            name in body
            for name in ("input", "instructions", "prompt", "previous_response_id", "conversation")
        )


class ChatFormat(_OpenAIFormat):
    layout = CHAT_LAYOUT
    # The sender converts the body to the Responses format, which the service may render differently.
    has_exact_count = False

    def build_text_body(self, text: str) -> Body:
        return {"messages": [{"role": "user", "content": text}]}

    def get_messages(self, body: Body) -> list[Any]:
        return as_list(body.get("messages"))


FORMATS: dict[str, RequestFormat] = {"responses": ResponsesFormat(), "chat": ChatFormat()}
