"""A plain HTTP client for the replay server."""

import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit

from tokvcr import state

MODEL = "claude-sonnet-4-5"
COUNT_PATH = "/v1/messages/count_tokens"


def build_request(text="Hello"):
    return {"model": MODEL, "messages": [{"role": "user", "content": text}]}


def connect(server):
    return closing(http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=20))


def send_request(server, path=COUNT_PATH, body=None, headers=None, method="POST"):
    """Return the status and the parsed response."""
    body = build_request() if body is None else body
    with connect(server) as connection:
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
        response = connection.getresponse()
        return response.status, json.load(response)


def pop_problems():
    """Return and clear the (kind, message) pairs that would fail the session."""
    scope = state.get_current_session().scope
    problems, scope.problems = scope.problems, []
    return problems
