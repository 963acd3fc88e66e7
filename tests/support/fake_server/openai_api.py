"""OpenAI's token count, Responses and Chat Completions endpoints, on its own paths and on Azure's."""

import re

from tests.support.fake_server.counting import count_openai_body
from tests.support.fake_server.exchange import (
    ApiError,
    Call,
    Json,
    Reply,
    Request,
    build_event_stream,
    parse_json_object,
)
from tests.support.fake_server.state import State, has_credential

_COUNT_FIELDS = {
    "access_programs",
    "conversation",
    "input",
    "instructions",
    "model",
    "parallel_tool_calls",
    "personality",
    "previous_response_id",
    "reasoning",
    "text",
    "tool_choice",
    "tools",
    "truncation",
}
_PATH = re.compile(
    r"(?:/v1|(?P<azure>/azure)/openai(?:/v1|/deployments/(?P<deployment>[^/]+))?)"
    r"/(?P<endpoint>responses/input_tokens|responses|chat/completions)"
)
_MODEL = re.compile(r"(gpt-|o)\d.*")
_ERROR_CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}
_UNKNOWN_URL = "Unknown request URL"


def match_request(request: Request) -> Call | None:
    match = _PATH.fullmatch(request.path)
    if not match:
        return None
    return Call(
        "azure-openai" if match["azure"] else "openai",
        "count" if match["endpoint"] == "responses/input_tokens" else "generate",
        request.path,
        request.headers,
        form="chat" if match["endpoint"] == "chat/completions" else "responses",
        model=match["deployment"] or "",
    )


def parse_body(call: Call, content: bytes) -> None:
    call.body = parse_json_object(content)
    call.model = call.model or call.body.get("model", "")
    call.stream = bool(call.body.get("stream"))


def handle_call(call: Call, state: State) -> Reply:
    is_azure = call.backend == "azure-openai"
    if not has_credential(call, state.account.azure_openai_key if is_azure else state.account.openai_key):
        raise ApiError("Incorrect API key provided.", 401)
    if is_azure and call.kind == "count" and not state.counts_on_azure:
        raise ApiError(f"{_UNKNOWN_URL}: POST {call.path}.", 404)
    if not call.model:
        raise ApiError("Missing required parameter: 'model'.")
    if not _MODEL.fullmatch(state.deployments.get(call.model, call.model) if is_azure else call.model):
        raise ApiError(f"The model `{call.model}` does not exist or you do not have access to it.", 404)
    if call.kind == "count" and (unknown_fields := sorted(call.body.keys() - _COUNT_FIELDS)):
        raise ApiError(f"Unknown parameter: '{unknown_fields[0]}'.")
    if state.checks_bodies:
        (_check_chat_body if call.form == "chat" else _check_responses_body)(call.body)
    input_tokens = count_openai_body(call.body) + state.drift
    if call.kind == "count":
        return Reply(200, {"object": "response.input_tokens", "input_tokens": input_tokens})
    build_reply = _build_chat_reply if call.form == "chat" else _build_responses_reply
    return build_reply(call, state.pop_scripted_text(), input_tokens)


def build_error_reply(call: Call, api_error: ApiError) -> Reply:
    error = {
        "message": api_error.message,
        "type": "server_error" if api_error.status >= 500 else "invalid_request_error",
        "param": None,
        "code": "unknown_url" if _UNKNOWN_URL in api_error.message else _ERROR_CODES.get(api_error.status),
    }
    return Reply(api_error.status, {"error": error})


def _check_chat_body(body: Json) -> None:
    if not body.get("messages"):
        raise ApiError("Missing required parameter: 'messages'.")


def _check_responses_body(body: Json) -> None:
    """Reject invalid server state, and the Chat Completions forms of tools, items and parts."""
    if body.get("conversation") and body.get("previous_response_id"):
        raise ApiError("Mutually exclusive parameters: 'conversation' and 'previous_response_id'.")
    for index, tool in enumerate(body.get("tools") or ()):
        if tool["type"] == "function" and "name" not in tool:
            raise ApiError(f"Missing required parameter: 'tools[{index}].name'.")
    items = body.get("input")
    for index, item in enumerate(items if isinstance(items, list) else ()):
        if "tool_calls" in item:
            raise ApiError(f"Unknown parameter: 'input[{index}].tool_calls'.")
        if item.get("role", "user") not in ("user", "assistant", "system", "developer"):
            raise ApiError(f"Invalid value: '{item['role']}'.")
        invalid_types = ("text", "image_url", "input_text" if item.get("role") == "assistant" else "file")
        for part in item["content"] if isinstance(item.get("content"), list) else ():
            if part["type"] in invalid_types:
                raise ApiError(f"Invalid value: '{part['type']}'.")


def _build_responses_reply(call: Call, text: str, input_tokens: int) -> Reply:
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"type": "message", "id": "msg_fakeserver", "role": "assistant", "status": "completed"}
    response = {
        "id": "resp_fakeserver",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "model": call.model,
        "output": [item | {"content": [part]}],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 1,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": input_tokens + 1,
        },
    }
    if not call.stream:
        return Reply(200, response)
    indexes = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    pending_response = response | {"status": "in_progress", "output": [], "usage": None}
    events = [
        {"type": "response.created", "response": pending_response},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        {"type": "response.content_part.added", "part": part | {"text": ""}} | indexes,
        {"type": "response.output_text.delta", "delta": text, "logprobs": []} | indexes,
        {"type": "response.completed", "response": response},
    ]
    return build_event_stream(event | {"sequence_number": index} for index, event in enumerate(events))


def _build_chat_reply(call: Call, text: str, input_tokens: int) -> Reply:
    completion = {"id": "chatcmpl-fakeserver", "object": "chat.completion", "created": 1, "model": call.model}
    message = {"role": "assistant", "content": text}
    usage = {"prompt_tokens": input_tokens, "completion_tokens": 1, "total_tokens": input_tokens + 1}
    choice = {"index": 0, "finish_reason": "stop"}
    if not call.stream:
        return Reply(200, completion | {"choices": [choice | {"message": message}], "usage": usage})
    chunk = completion | {"object": "chat.completion.chunk"}
    chunks = [
        chunk | {"choices": [choice | {"delta": message, "finish_reason": None}]},
        chunk | {"choices": [choice | {"delta": {}}]},
    ]
    if (call.body.get("stream_options") or {}).get("include_usage"):
        chunks.append(chunk | {"choices": [], "usage": usage})
    return build_event_stream(chunks, trailer="data: [DONE]\n\n")
