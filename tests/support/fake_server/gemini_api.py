"""Gemini's token count and generation endpoints, on the Developer API and on Vertex AI."""

import re

from tests.support.fake_server.counting import count_gemini_body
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
from tests.support.fake_server.vertex import build_google_error_reply

_GENERATION_FIELDS = {
    "cachedContent",
    "contents",
    "generationConfig",
    "labels",
    "model",
    "modelArmorConfig",
    "safetySettings",
    "serviceTier",
    "store",
    "systemInstruction",
    "toolConfig",
    "tools",
}
_COUNT_FIELDS = {
    "gemini": {"contents", "generateContentRequest", "model"},
    "vertex-gemini": {"contents", "generationConfig", "instances", "model", "systemInstruction", "tools"},
}
_PATH = re.compile(
    r"/v1(?:alpha|beta|beta1)?/(?P<vertex>(?:projects/[^/]+/locations/[^/]+/)?publishers/google/)?"
    r"models/(?P<model>[^/:]+):(?P<method>countTokens|generateContent|streamGenerateContent)"
)


def match_request(request: Request) -> Call | None:
    match = _PATH.fullmatch(request.path)
    if not match:
        return None
    return Call(
        "vertex-gemini" if match["vertex"] else "gemini",
        "count" if match["method"] == "countTokens" else "generate",
        request.path,
        request.headers,
        form="grpc" if request.over_grpc else "gemini",
        model=match["model"],
        stream=match["method"] == "streamGenerateContent",
        query=request.query,
    )


def parse_body(call: Call, content: bytes) -> None:
    call.body = parse_json_object(content)


def handle_call(call: Call, state: State) -> Reply:
    _check_credentials(call, state)
    body = _read_fields(
        call.body, _COUNT_FIELDS[call.backend] if call.kind == "count" else _GENERATION_FIELDS
    )
    if not call.model.startswith("gemini-"):
        raise ApiError(f"models/{call.model} is not found.", 404)
    if "generateContentRequest" in body:
        body = _read_fields(body["generateContentRequest"], _GENERATION_FIELDS)
        if not body.get("model"):
            raise ApiError("* CountTokensRequest.generate_content_request.model: Model is not specified.")
    if state.checks_bodies and not body.get("contents"):
        raise ApiError("* contents: contents is not specified")
    input_tokens = count_gemini_body(body) + state.drift
    details = {"promptTokensDetails": [{"modality": "TEXT", "tokenCount": input_tokens}]}
    if call.kind == "count":
        characters = {"totalBillableCharacters": 4 * input_tokens} if call.backend == "vertex-gemini" else {}
        return Reply(200, {"totalTokens": input_tokens} | characters | details)
    usage = {"promptTokenCount": input_tokens, "candidatesTokenCount": 1, "totalTokenCount": input_tokens + 1}
    return _build_generation_reply(call, state.pop_scripted_text(), usage | details)


def build_error_reply(call: Call, api_error: ApiError) -> Reply:
    return build_google_error_reply(api_error)


def _check_credentials(call: Call, state: State) -> None:
    api_key = call.headers.get("x-goog-api-key") or call.query.get("key")
    if api_key == state.account.gemini_key or has_credential(call, state.account.google_access_token):
        return
    if call.backend == "gemini" and api_key:
        # The Developer API reports an invalid key as 400, not 401.
        raise ApiError("API key not valid. Please pass a valid API key.")
    if call.backend == "gemini":
        raise ApiError("Method doesn't allow unregistered callers.", 403)
    # gRPC sends no credentials over a channel without TLS.
    if call.form != "grpc" or "authorization" in call.headers:
        raise ApiError("Request had invalid authentication credentials.", 401)


def _read_fields(body: Json, known_fields: set[str]) -> Json:
    """Return `body` with camelCase field names. Protobuf JSON also accepts snake_case."""
    fields = {}
    for name, value in body.items():
        json_name = re.sub(r"_([a-z])", lambda match: match[1].upper(), name)
        if json_name not in known_fields:
            raise ApiError(f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.')
        fields[json_name] = value
    return fields


def _build_generation_reply(call: Call, text: str, usage: Json) -> Reply:
    def build_chunk(chunk_text: str, **candidate: str) -> Json:
        content = {"role": "model", "parts": [{"text": chunk_text}]}
        return {"candidates": [{"content": content, "index": 0} | candidate], "modelVersion": call.model}

    last_chunk = build_chunk("" if call.stream else text, finishReason="STOP") | {"usageMetadata": usage}
    if not call.stream:
        return Reply(200, last_chunk)
    chunks = [build_chunk(text), last_chunk]
    return build_event_stream(chunks) if call.query.get("alt") == "sse" else Reply(200, chunks)
