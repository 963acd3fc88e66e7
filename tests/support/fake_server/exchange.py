"""Request, reply and error types shared by the fake server's transports and backends."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

REQUEST_ID = "req_fakeserver"


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]
    content: bytes
    over_grpc: bool = False
    query: dict[str, str] = field(default_factory=dict)


@dataclass
class Call:
    """An entry of the request log.

    backend: direct, aws, google-cloud, foundry, mantle, bedrock, vertex, oauth, openai, azure-openai,
             gemini or vertex-gemini.
    kind:    count, generate, profile or token.
    form:    messages, invokeModel, converse, httpBody (aiplatform over REST), grpc,
             responses, chat or gemini.
    model:   the model id as sent.
    body:    the request as sent, unwrapped from its base64 or Converse envelope.
    headers: with names in lower case.
    status:  the reply's HTTP status, or None while the request is in flight.
    """

    backend: str
    kind: str
    path: str
    headers: dict[str, str] = field(repr=False)
    form: str = "messages"
    model: str = ""
    betas: list[str] = field(default_factory=list)
    body: Json = field(default_factory=dict, repr=False)
    stream: bool = False
    status: int | None = None
    query: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass
class Reply:
    status: int
    body: Any
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def content(self) -> bytes:
        if isinstance(self.body, bytes):
            return self.body
        return (self.body if isinstance(self.body, str) else json.dumps(self.body)).encode()


class ApiError(Exception):
    """An error that each backend serializes in its own format."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.message = message
        self.status = status


def build_event_stream(events: Iterable[Json], trailer: str = "") -> Reply:
    """Return server-sent events. An event that has a `type` field is named after it."""
    text = "".join(
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in events
    )
    return Reply(200, text + trailer, {"content-type": "text/event-stream"})


def parse_json_object(content: bytes) -> Json:
    try:
        body = json.loads(content)
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise ApiError("The request body is not a valid JSON object.")
    return body


def parse_beta_header(headers: dict[str, str]) -> list[str]:
    return [beta.strip() for beta in headers.get("anthropic-beta", "").split(",") if beta.strip()]
