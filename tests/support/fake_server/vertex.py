"""Vertex AI's rawPredict: from the anthropic SDK, wrapped by aiplatform's REST transport, or over gRPC."""

import base64
import re

from tests.support.fake_server import messages_api, rules
from tests.support.fake_server.exchange import (
    ApiError,
    Call,
    Reply,
    Request,
    parse_beta_header,
    parse_json_object,
)
from tests.support.fake_server.models import find_model
from tests.support.fake_server.state import State, has_credential

BETAS_REJECTED_ON_COUNT = ("web-search-2025-03-05", "tool-search-tool-2025-10-19")
STATUS_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}

_PATH = re.compile(
    r"/v1(?:beta1)?/projects/[^/]+/locations/[^/]+/publishers/anthropic/models/(.+):(raw|streamRaw)Predict"
)


def match_request(request: Request) -> Call | None:
    match = _PATH.fullmatch(request.path)
    if not match:
        return None
    call = Call("vertex", "count", request.path, request.headers, "grpc" if request.over_grpc else "messages")
    if match[1] != "count-tokens":
        call.kind, call.model, call.stream = "generate", match[1], match[2] == "streamRaw"
    return call


def parse_body(call: Call, content: bytes) -> None:
    call.body = parse_json_object(content)
    if "httpBody" in call.body:
        call.form = "httpBody"
        call.body = parse_json_object(base64.b64decode(call.body["httpBody"]["data"]))
    call.model = call.model or call.body.get("model", "")
    call.betas = parse_beta_header(call.headers) + call.body.get("anthropic_beta", [])


def handle_call(call: Call, state: State) -> Reply:
    # gRPC sends no credentials over a channel without TLS.
    is_plain_grpc = call.form == "grpc" and "authorization" not in call.headers
    if not is_plain_grpc and not has_credential(call, state.account.google_access_token):
        raise ApiError("Request had invalid authentication credentials.", 401)
    model = find_model(call.model, "vertex")
    if model is None:
        raise ApiError(f"Publisher Model `publishers/anthropic/models/{call.model}` was not found.", 404)
    if call.kind == "generate":
        rules.check_present(call.body, "anthropic_version")
    elif rejected := [beta for beta in call.betas if beta in BETAS_REJECTED_ON_COUNT]:
        raise ApiError(f"Unexpected value(s) `{'`, `'.join(rejected)}` for the `anthropic-beta` header.")
    reply = messages_api.handle_messages_call(call, model, state)
    if call.form == "httpBody":
        return Reply(
            200, {"contentType": "application/json", "data": base64.b64encode(reply.content).decode()}
        )
    return reply


def build_error_reply(call: Call, api_error: ApiError) -> Reply:
    # Google's front end uses its own error format, but forwards Anthropic's validation errors.
    if api_error.status == 400 and call.form == "messages":
        return messages_api.build_error_reply(call, api_error)
    return build_google_error_reply(api_error)


def build_google_error_reply(api_error: ApiError) -> Reply:
    name = STATUS_NAMES.get(api_error.status, "INTERNAL")
    return Reply(
        api_error.status, {"error": {"code": api_error.status, "message": api_error.message, "status": name}}
    )
