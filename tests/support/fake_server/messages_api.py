"""The Messages API, as served by Direct, the AWS and Google Cloud platforms, Foundry and Mantle."""

import re

from tests.support.fake_server import rules
from tests.support.fake_server.exchange import (
    REQUEST_ID,
    ApiError,
    Call,
    Reply,
    Request,
    parse_beta_header,
    parse_json_object,
)
from tests.support.fake_server.generation import build_message_reply
from tests.support.fake_server.models import Model, find_model
from tests.support.fake_server.state import State, has_credential

_PATH = re.compile(r"(?:/(aws|google-cloud|foundry|mantle)(?:/.*)?)?/v1/messages(/count_tokens)?")
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def match_request(request: Request) -> Call | None:
    if match := _PATH.fullmatch(request.path):
        return Call(match[1] or "direct", "count" if match[2] else "generate", request.path, request.headers)
    return None


def parse_body(call: Call, content: bytes) -> None:
    call.body = parse_json_object(content)
    call.model = call.body.get("model", "")
    call.betas = parse_beta_header(call.headers)
    call.stream = bool(call.body.get("stream"))


def handle_call(call: Call, state: State) -> Reply:
    if not _is_authorized(call, state):
        raise ApiError("invalid authentication credentials", 401)
    if "anthropic-version" not in call.headers:
        raise ApiError("anthropic-version: header is required")
    return handle_messages_call(call, _resolve_model(call, state), state)


def handle_messages_call(call: Call, model: Model, state: State) -> Reply:
    if call.kind == "generate":
        return build_message_reply(state.generate(model, call.body), stream=call.stream)
    rules.check_absent(call.body, rules.GENERATION_ONLY)
    return Reply(200, {"input_tokens": state.count(model, call.body, call.betas)})


def build_error_reply(call: Call, api_error: ApiError) -> Reply:
    error = {"type": _ERROR_TYPES.get(api_error.status, "api_error"), "message": api_error.message}
    return Reply(api_error.status, {"type": "error", "error": error, "request_id": REQUEST_ID})


def _is_authorized(call: Call, state: State) -> bool:
    account = state.account
    match call.backend:
        case "aws":
            has_workspace = "anthropic-workspace-id" in call.headers
            return has_workspace and account.is_aws_caller(call, "aws-external-anthropic")
        case "mantle":
            return account.is_aws_caller(call, "bedrock-mantle")
        case "google-cloud":
            return has_credential(call, account.google_access_token)
        case "foundry":
            return has_credential(call, account.foundry_key)
        case _:
            return has_credential(call, account.api_key)


def _resolve_model(call: Call, state: State) -> Model:
    rules.check_present(call.body, "model")
    name = state.deployments.get(call.model, call.model) if call.backend == "foundry" else call.model
    model = find_model(name, call.backend)
    if model is None:
        raise ApiError(f"model: {call.model}", 404)
    return model
