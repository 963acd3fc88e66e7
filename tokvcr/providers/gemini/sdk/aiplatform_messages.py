"""Converts between aiplatform's protobuf messages and the JSON that the REST API takes."""

import json
from importlib import import_module
from typing import Any

from tokvcr.core.request import Body, CountRequest, CountResponse
from tokvcr.patching import aiplatform
from tokvcr.providers.gemini import wire


def get_message_type(package: str, name: str) -> Any:
    return getattr(import_module(f"{package}.types"), name)


def encode_message(message: Any) -> Body:
    """Return the same JSON in every process: a protobuf map has no order, so all keys are sorted."""
    fields = import_module("google.protobuf.json_format").MessageToDict(type(message).pb(message))
    body: Body = json.loads(json.dumps(fields, sort_keys=True), parse_float=_parse_number)
    # vertexai sends an empty message in place of an unset system instruction.
    if body.get("systemInstruction") == {}:
        del body["systemInstruction"]
    return body


def _parse_number(text: str) -> float:
    # A `Struct` stores every number as a double.
    value = float(text)
    return int(value) if value.is_integer() else value


def decode_message(message_type: Any, content: Body | bytes, *, ignore_unknown_fields: bool = False) -> Any:
    """Return `None` if `content` is not the JSON of a `message_type`."""
    text = content if isinstance(content, bytes) else json.dumps(content)
    try:
        return message_type.from_json(text, ignore_unknown_fields=ignore_unknown_fields)
    except import_module("google.protobuf.json_format").ParseError:
        return None


def parse_count_message(message: Any) -> CountRequest:
    payload = encode_message(message)
    endpoint = wire.parse_endpoint(payload.pop("endpoint", ""))
    request = wire.parse_count_payload(wire.VERTEX_BACKEND, endpoint.model if endpoint else "", payload)
    return mark_protobuf_losses(request)


def mark_protobuf_losses(request: CountRequest) -> CountRequest:
    request.key_order_lost = request.number_form_lost = True
    return request


def decode_outcome(client: Any, outcome: Any) -> CountResponse | None:
    """`outcome` is what `count_tokens` returned or raised. Return `None` if the service did not respond."""
    if not isinstance(outcome, Exception):
        return wire.decode_response(
            aiplatform.get_host(client.transport), 200, json.dumps(encode_message(outcome))
        )
    if (api_error := aiplatform.parse_error(outcome)) is None:
        return None
    is_custom = wire.is_custom_endpoint(aiplatform.get_host(client.transport))
    return CountResponse(api_error=api_error, custom_endpoint=is_custom)
