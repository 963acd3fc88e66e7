"""Requests that are not counts, when the user names an upstream."""

import json
import socket
from contextlib import contextmanager

import pytest

from tests.integration.server.client import build_request, connect, pop_problems, send_request
from tokvcr.core.registry import get_backend
from tokvcr.server.environment import DUMMY_KEY
from tokvcr.server.forwarding import Forwarder

STREAM_START = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n"


@pytest.fixture
def open_exchange(serve):
    """Send a GET, and yield the client's connection, the upstream's socket and the request it received."""

    @contextmanager
    def open_exchange(target):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.settimeout(20)
            upstream = f"http://127.0.0.1:{listener.getsockname()[1]}/base/"
            with serve(recording=True, upstream=upstream) as (_, server), connect(server) as connection:
                connection.request("GET", target, headers={"Host": "localhost", "Proxy-Authorization": "a"})
                with listener.accept()[0] as peer:
                    peer.settimeout(20)
                    yield connection, peer, peer.recv(65_536).decode()

    return open_exchange


def test_generation_is_forwarded_with_client_credentials_only(serve, service):
    body, headers = build_request() | {"max_tokens": 9}, {"anthropic-version": "2023-06-01"}
    with serve(recording=True, upstream=service.url) as (tokens, server):
        assert send_request(server, "/tokvcr/direct/v1/messages", body, headers)[0] == 401
        headers["x-api-key"] = service.account.api_key
        status, reply = send_request(server, "/tokvcr/direct/v1/messages", body, headers)
        assert (status, reply["type"], tokens.calls) == (200, "message", [])
        assert server.environ["ANTHROPIC_API_KEY"] == service.account.api_key


def test_count_is_never_forwarded(serve, service):
    with serve(upstream=service.url) as (_, server):
        assert server.env["ANTHROPIC_API_KEY"] == DUMMY_KEY
        assert (send_request(server)[0], len(pop_problems())) == (422, 1)
    assert service.requests == []


def test_response_is_streamed(open_exchange):
    with open_exchange("/events") as (connection, peer, _):
        peer.sendall(STREAM_START)
        response = connection.getresponse()
        assert response.read(5) == b"first"
        peer.sendall(b"4\r\nlast\r\n0\r\n\r\n")
        assert response.read() == b"last"


def test_client_disconnect_closes_upstream_connection(open_exchange):
    with open_exchange("/events") as (connection, peer, _):
        peer.sendall(STREAM_START)
        connection.getresponse().close()
        connection.close()
        assert peer.recv(1) == b""


@pytest.mark.parametrize(
    ("target", "expected_path"),
    [
        ("/tokvcr/direct/a?b=c", "/base/a?b=c"),
        ("//127.0.0.1:1/a", "/base//127.0.0.1:1/a"),
        ("/@127.0.0.1:1/a", "/base/@127.0.0.1:1/a"),
        ("http://127.0.0.1:1/a", "/base/a"),
    ],
)
def test_target_stays_below_upstream_and_redirect_is_not_followed(target, expected_path, open_exchange):
    with open_exchange(target) as (connection, peer, request):
        assert request.split("\r\n")[:2] == [
            f"GET {expected_path} HTTP/1.1",
            f"Host: 127.0.0.1:{peer.getsockname()[1]}",
        ]
        assert "authorization" not in request.lower()
        peer.sendall(b"HTTP/1.1 307 Temporary Redirect\r\nLocation: /b\r\nContent-Length: 0\r\n\r\n")
        response = connection.getresponse()
        assert (response.status, response.getheader("location")) == (307, "/b")


@pytest.mark.parametrize("target", ["/../a", "/a/%2e%2e/%2E%2E/b"])
def test_parent_segment_is_refused(target, serve, service):
    with serve(upstream=f"{service.url}/base") as (_, server):
        status, reply = send_request(server, target)
    assert status == 400
    assert "outside the upstream's base URL" in reply["error"]["message"]


def test_upstream_without_response_gives_502(open_exchange):
    with open_exchange("/a") as (connection, peer, _):
        peer.close()
        response = connection.getresponse()
        assert response.status == 502
        assert "did not respond" in json.load(response)["error"]["message"]


def test_provider_host_accepts_only_its_own_provider():
    # No connection is opened.
    forwarder = Forwarder("https://api.anthropic.com", own_port=1)
    accepted = [
        name for name in ("direct", "openai", "gemini") if forwarder.accepts_backend(get_backend(name))
    ]
    assert accepted == ["direct"]
