"""bedrock-runtime, and the control plane's GetInferenceProfile."""

import base64
import json
import re

from tests.support.fake_server import converse, eventstream, rules
from tests.support.fake_server.exchange import ApiError, Call, Json, Reply, Request, parse_json_object
from tests.support.fake_server.generation import iter_message_events
from tests.support.fake_server.models import Model, find_model
from tests.support.fake_server.state import State

_RUNTIME_PATH = re.compile(
    r"/model/(.+)/(count-tokens|converse(?:-stream)?|invoke(?:-with-response-stream)?)"
)
_PROFILE_PATH = re.compile(r"/inference-profiles/(.+)")
_PROFILE_PREFIX = re.compile(r"^(?:us|eu|apac|jp|au|ca|in|global|us-gov)\.")
_ERROR_CODES = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}


def match_request(request: Request) -> Call | None:
    if match := _PROFILE_PATH.fullmatch(request.path):
        return Call("bedrock", "profile", request.path, request.headers, model=match[1])
    if match := _RUNTIME_PATH.fullmatch(request.path):
        model, action = match.groups()
        kind = "count" if action == "count-tokens" else "generate"
        form = "converse" if action.startswith("converse") else "invokeModel"
        return Call(
            "bedrock", kind, request.path, request.headers, form, model, stream=action.endswith("stream")
        )
    return None


def parse_body(call: Call, content: bytes) -> None:
    if call.kind == "profile":
        return
    call.body = parse_json_object(content)
    if call.kind == "count":
        [(call.form, call.body)] = call.body["input"].items()
        if call.form == "invokeModel":
            call.body = parse_json_object(base64.b64decode(call.body["body"]))
    fields = call.body.get("additionalModelRequestFields") or call.body
    call.betas = list(fields.get("anthropic_beta", ()))


def handle_call(call: Call, state: State) -> Reply:
    if not state.account.is_aws_caller(call, "bedrock"):
        raise ApiError("The security token included in the request is invalid.", 403)
    model, is_profile = _resolve_model(call, state)
    if call.kind == "profile":
        return Reply(200, _describe_profile(call, model, state))
    if call.kind == "count" and (is_profile or model.is_newer):
        raise ApiError("The provided model doesn't support counting tokens.")
    if call.kind == "generate" and not is_profile and 4 <= model.version <= 4.5:
        raise ApiError(
            f"Invocation of model ID {call.model} with on-demand throughput isn't supported. "
            "Retry your request with the ID or ARN of an inference profile that contains this model."
        )
    body = (
        converse.convert_to_messages(call.body)
        if call.form == "converse"
        else _validate_invoke_body(call, model, state)
    )
    if call.kind == "count":
        return Reply(200, {"inputTokens": state.count(model, body, call.betas)})
    return _build_generation_reply(call, state.generate(model, body))


def build_error_reply(call: Call, api_error: ApiError) -> Reply:
    code = _ERROR_CODES.get(api_error.status, "InternalServerException")
    return Reply(api_error.status, {"message": api_error.message}, {"x-amzn-errortype": code})


def _resolve_model(call: Call, state: State) -> tuple[Model, bool]:
    """Return the model for the id or ARN in `call.model`, and whether that is an inference profile."""
    name = call.model.rpartition("/")[2]
    foundation_id = state.profiles.get(name) or _PROFILE_PREFIX.sub("", name)
    model = find_model(foundation_id, "bedrock")
    if model is None and call.kind == "profile":
        raise ApiError("The inference profile could not be found.", 404)
    if model is None:
        raise ApiError("The provided model identifier is invalid.")
    return model, foundation_id != name


def _describe_profile(call: Call, model: Model, state: State) -> Json:
    name = call.model.rpartition("/")[2]
    [foundation_id] = model.get_ids("bedrock")
    return {
        "inferenceProfileName": name,
        "inferenceProfileId": name,
        "inferenceProfileArn": call.model,
        "models": [
            {"modelArn": f"arn:aws:bedrock:{state.account.aws_region}::foundation-model/{foundation_id}"}
        ],
        "status": "ACTIVE",
        "type": "APPLICATION" if name in state.profiles else "SYSTEM_DEFINED",
    }


def _validate_invoke_body(call: Call, model: Model, state: State) -> Json:
    body = call.body
    rules.check_present(body, "anthropic_version")
    rules.check_absent(body, ("model", "stream"))
    rules.check_max_tokens(body)
    if (
        state.checks_bedrock_version
        and not model.is_newer
        and body["anthropic_version"] != "bedrock-2023-05-31"
    ):
        raise ApiError(f"Invalid API version: {body['anthropic_version']}")
    return body


def _build_generation_reply(call: Call, message: Json) -> Reply:
    if call.form == "converse":
        return (
            eventstream.build_reply(converse.iter_events(message))
            if call.stream
            else Reply(200, converse.build_response(message))
        )
    if not call.stream:
        return Reply(200, message)
    chunks = (base64.b64encode(json.dumps(event).encode()).decode() for event in iter_message_events(message))
    return eventstream.build_reply(("chunk", {"bytes": chunk}) for chunk in chunks)
