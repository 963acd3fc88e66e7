"""The structure of a Gemini body: the flat, canonical form of a `GenerateContentRequest`."""

import re
from collections.abc import Iterator
from typing import Any

from tokvcr.core.layout import BodyLayout, KeyFields
from tokvcr.core.protocols import BreakdownMethod, RequestFormat
from tokvcr.core.request import Body, CountRequest
from tokvcr.providers.gemini import breakdown

API = "gemini"
WRAPPER_FIELD = "generateContentRequest"

# Neither these nor the sampling options can change the prompt.
_GENERATION_FIELDS = ("safetySettings", "labels", "serviceTier", "store", "modelArmorConfig")
_SAMPLING_OPTIONS = frozenset(
    (
        *("temperature", "topP", "topK", "seed", "presencePenalty", "frequencyPenalty"),
        *("maxOutputTokens", "stopSequences", "candidateCount", "responseLogprobs", "logprobs"),
    )
)
_OPTION_NAMES = {
    "maxOutputTokens": "max_tokens",
    "temperature": "temperature",
    "topP": "top_p",
    "topK": "top_k",
}
_CREDENTIAL_FIELDS = frozenset(("apiKey", "apiKeyString", "accessToken", "idToken", "headers"))
# The content of an uploaded file or a YouTube video cannot change under its URI.
_IMMUTABLE_URI_PATTERN = re.compile(
    r"(?:https://generativelanguage\.googleapis\.com/\w+/)?files/"
    r"|https?://(?:(?:www\.|m\.)?youtube\.com|youtu\.be)/"
)
_KEY_FIELDS = KeyFields(
    roots=("contents", "systemInstruction", "tools", "generationConfig"),
    nested=frozenset(
        (
            *("parts", "inlineData", "fileData", "functionCall", "functionResponse"),
            *("toolCall", "toolResponse", "functionDeclarations", "responseFormat"),
        )
    ),
    opaque=dict.fromkeys(("data", "thoughtSignature", "fileUri"), ()),
    ordered=frozenset(
        ("args", "response", "parameters", "parametersJsonSchema", "responseSchema", "responseJsonSchema")
    ),
)


def list_objects(value: Any) -> list[Body]:
    """Return the items of `value` that are JSON objects, or no items if it is not a list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def get_object(parent: Any, field: str) -> Body:
    value = parent.get(field) if isinstance(parent, dict) else None
    return value if isinstance(value, dict) else {}


def iter_parts(body: Body) -> Iterator[Body]:
    for content in (get_object(body, "systemInstruction"), *list_objects(body.get("contents"))):
        yield from list_objects(content.get("parts"))


def select_prompt_fields(body: Body) -> Body:
    selected = {name: value for name, value in body.items() if name not in _GENERATION_FIELDS and value != []}
    if isinstance(config := selected.get("generationConfig"), dict):
        selected["generationConfig"] = {
            name: value for name, value in config.items() if name not in _SAMPLING_OPTIONS
        }
        if not selected["generationConfig"]:
            del selected["generationConfig"]
    return selected


def find_server_state(body: Body) -> str | None:
    if body.get("cachedContent"):
        return "cachedContent, whose content only the server knows"
    if body.get("continuationToken"):
        return "continuationToken, whose earlier output only the server knows"
    if any(tool.get("mcpServers") for tool in list_objects(body.get("tools"))):
        return "mcpServers, whose tools only the server knows"
    for part in iter_parts(body):
        if "fileData" in part and not _IMMUTABLE_URI_PATTERN.match(
            str(get_object(part, "fileData").get("fileUri"))
        ):
            return "fileData, whose content can change under the same fileUri"
    return None


def _drop_credentials(body: Body) -> Body:
    return {**body, "tools": _drop_tool_credentials(body["tools"])} if "tools" in body else body


def _drop_tool_credentials(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_drop_tool_credentials, value))
    if not isinstance(value, dict):
        return value
    # The model reads a function declaration, so a parameter named `apiKey` is part of the prompt.
    return {
        name: item if name == "functionDeclarations" else _drop_tool_credentials(item)
        for name, item in value.items()
        if name not in _CREDENTIAL_FIELDS
    }


def _index_parts(body: Body) -> dict[str, Any]:
    parts = {field: value for field, value in body.items() if field not in ("tools", "contents")}
    parts |= {f"tool:{index}": tool for index, tool in enumerate(list_objects(body.get("tools")))}
    return parts | {f"message:{index}": item for index, item in enumerate(list_objects(body.get("contents")))}


def _replace_media_block(part: Body) -> Body | None:
    return {"text": "medium"} if "⟦data:" in str(part.get("inlineData")) else None


class GeminiFormat(RequestFormat):
    layout = BodyLayout(
        key_fields=dict.fromkeys((1, 2), _KEY_FIELDS),
        index_parts=_index_parts,
        embedded_body_field=WRAPPER_FIELD,
        drop_credentials=_drop_credentials,
        select_prompt_fields=select_prompt_fields,
        service_fields=("cachedContent",),
        identifier_fields=("id", "name"),
        get_signed_content=lambda body, model: [
            part for part in iter_parts(body) if "thoughtSignature" in part
        ],
        always_shared_fields={"systemInstruction": "system", "tools": "tool"},
        large_shared_fields={"contents": "message"},
        replace_media_block=_replace_media_block,
    )

    def build_text_body(self, text: str) -> Body:
        return {"contents": [{"role": "user", "parts": [{"text": text}]}]}

    def get_messages(self, body: Body) -> list[Any]:
        return list_objects(body.get("contents"))

    def summarize_message(self, message: Any) -> str:
        if not isinstance(message, dict):
            return super().summarize_message(message)
        parts = list_objects(message.get("parts"))
        return " ".join(str(part.get("text", f"[{next(iter(part), '')}]")) for part in parts)

    @staticmethod
    def get_item_name(field: str, item: Body) -> Any:
        return item.get("name") if field.endswith(breakdown.DECLARATIONS) else None

    def list_breakdown_methods(self, body: Body) -> list[BreakdownMethod]:
        return [breakdown.compute_breakdown]

    def get_generation_options(self, request: CountRequest) -> Body:
        config = get_object(request.body, "generationConfig")
        return {name: config[field] for field, name in _OPTION_NAMES.items() if field in config}
