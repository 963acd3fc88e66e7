"""What the replay server refuses: other senders, other endpoints, invalid bodies and invalid options."""

import gzip
import json
import socket
import sys
from urllib.parse import urlsplit

import pytest

from tests.integration.server.client import (
    COUNT_PATH,
    build_request,
    connect,
    pop_problems,
    send_request,
)
from tokvcr.core.json_types import MAX_BYTES
from tokvcr.core.registry import get_backend
from tokvcr.errors import SettingsError

VERTEX_PREFIX = "/v1/projects/other-project/locations/other-location/publishers"
COUNT_PATHS = {
    "direct": COUNT_PATH,
    "bedrock": "/model/anthropic.claude-sonnet-4-5-20250929-v1:0/count-tokens",
    "vertex": f"{VERTEX_PREFIX}/anthropic/models/count-tokens:rawPredict",
    "openai": "/v1/responses/input_tokens",
    "gemini": "/v1beta/models/gemini-2.5-flash:countTokens",
    "vertex-gemini": f"{VERTEX_PREFIX}/google/models/gemini-2.5-flash:countTokens",
}
GEMINI_BODY = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}


@pytest.mark.parametrize(
    "headers", [{"Host": "example.test"}, {"Host": "localhost.example.test"}, {"Origin": "null"}]
)
def test_foreign_host_or_any_origin_is_refused(headers, serve, service):
    with serve(recording=True, upstream=service.url) as (_, server):
        for path in (COUNT_PATH, "/v1/messages"):
            status, reply = send_request(server, path, headers=headers)
            assert (status, reply["error"]["type"]) == (403, "permission_error")
    assert service.requests == []


def test_request_cannot_select_host_project_or_location(serve, service):
    with socket.create_server(("127.0.0.1", 0)) as decoy, serve(recording=True) as (_, server):
        address = f"127.0.0.1:{decoy.getsockname()[1]}"
        headers = {"Host": "localhost", "X-Forwarded-Host": address, "X-Goog-User-Project": "other-project"}
        claude_body = build_request() | {"model": "claude-sonnet-4-5@20250929"}
        for path, body in (
            (f"http://{address}{COUNT_PATH}", None),
            (COUNT_PATHS["vertex"], claude_body),
            (COUNT_PATHS["vertex-gemini"], GEMINI_BODY),
        ):
            assert send_request(server, path, body, headers)[0] == 200
        decoy.setblocking(False)
        with pytest.raises(BlockingIOError):
            decoy.accept()
    assert len(service.counts) == 3
    assert "other-" not in repr([(call.path, call.headers) for call in service.counts])


@pytest.mark.parametrize("model", ["..%2F..%2Fother", "a%3Fb", "a%23b", "http:%2F%2F127.0.0.1"])
def test_model_id_with_url_syntax_is_not_recorded(model, serve, service):
    with serve(recording=True) as (_, server):
        status, reply = send_request(server, f"/model/{model}/count-tokens", {"input": {"converse": {}}})
        assert len(pop_problems()) == 1
    assert (status, service.requests) == (400, [])
    assert "contains URL syntax" in reply["message"]


@pytest.mark.parametrize(
    "path",
    [
        "/v1/messages?beta=true",
        "/tokvcr/bedrock/model/anthropic.claude-sonnet-4-5/converse",
        "/tokvcr/openai/v1/chat/completions",
        "/v1/responses",
        "/v1beta/models/gemini-2.5-flash:streamGenerateContent?alt=sse&key=secret",
    ],
)
def test_generation_is_refused_and_fails_run(path, serve, service):
    with serve(recording=True) as (_, server):
        status, reply = send_request(server, path)
        [(_, message)] = pop_problems()
    assert (status, service.requests) == (422, [])
    assert "answers only count requests" in message
    assert message in json.dumps(reply)
    assert "secret" not in message


@pytest.mark.parametrize(("method", "path"), [("GET", "/v1/models"), ("GET", COUNT_PATH), ("POST", "/")])
def test_other_request_is_refused_without_failing_run(method, path, serve):
    with serve() as (_, server):
        status, reply = send_request(server, path, method=method)
    assert status == 404
    assert f"{method} {path} was refused" in reply["error"]["message"]


@pytest.mark.parametrize(("backend", "path"), COUNT_PATHS.items())
def test_invalid_body_gets_error_in_backend_format(backend, path, serve):
    nested = [
        b'{"model": "m", "contents": %b}' % (b"[" * depth + b"]" * depth) for depth in (300, 3000, 10**6)
    ]
    bodies = [b"", b"{", b"[]", b"\xff\xfe\xfd", b'{"a": NaN}', b'{"a": %b}' % (b"9" * 5000), *nested]
    with serve() as (_, server), connect(server) as connection:
        for body in bodies:
            connection.request("POST", path, body)
            response = connection.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            error = get_backend(backend).decode_response(path, response.status, headers, response.read())
            assert error.api_error.status == 400, (body[:40], error)
            assert error.api_error.type == get_backend(backend).get_error_type(400)
            assert error.api_error.message == f"tokvcr: {pop_problems()[0][1]}"


def test_oversized_content_length_is_refused_before_body_is_sent(serve):
    with serve() as (_, server), connect(server) as connection:
        connection.putrequest("POST", COUNT_PATH)
        connection.putheader("Content-Length", MAX_BYTES + 1)
        connection.endheaders()
        response = connection.getresponse()
        assert (response.status, json.load(response)["error"]["type"]) == (413, "request_too_large")
        assert "64 MB" in pop_problems()[0][1]


def test_chunked_and_compressed_bodies_are_decoded_and_capped(serve, monkeypatch):
    monkeypatch.setattr("tokvcr.server.messages.MAX_BYTES", 1000)
    content, compressed = json.dumps(build_request()).encode(), {"Content-Encoding": "gzip"}
    with serve(recording=True) as (_, server):
        for body, headers, expected_status in (
            (iter([content[:9], content[9:]]), {}, 200),
            (gzip.compress(content), compressed, 200),
            (iter([content, *[b" " * 100] * 10]), {}, 413),
            (gzip.compress(content + b" " * 1000), compressed, 413),
            (gzip.compress(content)[:-4], compressed, 400),
            (content, compressed, 400),
            (content, {"Content-Encoding": "br"}, 415),
        ):
            assert send_request(server, body=body, headers=headers)[0] == expected_status
            assert len(pop_problems()) == (expected_status != 200)


def test_server_stops_with_incomplete_request(serve):
    with socket.socket() as client:
        with serve() as (_, server):
            address = ("127.0.0.1", urlsplit(server.url).port)
            client.connect(address)
            client.sendall(
                f"POST {COUNT_PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n".encode()
            )
            assert send_request(server, "/")[0] == 404
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)


def test_http2_client_fails_run(serve):
    with serve() as (_, server), socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as client:
        client.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        assert client.recv(1) == b""
        assert "NodeHttpHandler" in pop_problems()[0][1]


def test_recording_refuses_base_url_of_server_itself(serve):
    with serve() as (_, server):
        port = urlsplit(server.url).port
    env = {"ANTHROPIC_BASE_URL": f"http://localhost:{port}/tokvcr/direct"}
    with pytest.raises(SettingsError, match="ANTHROPIC_BASE_URL"), serve(recording=True, env=env, port=port):
        pass
    with pytest.raises(SettingsError, match="server itself"), serve(port=port, upstream=server.url):
        pass


@pytest.mark.parametrize(
    "options",
    [{"port": -1}, {"port": "80"}]
    + [{"upstream": url} for url in ("", "localhost:1", "http://localhost:x", "http://localhost/?a", 1)],
)
def test_invalid_option_is_named(options, serve):
    with pytest.raises(SettingsError, match=f"{next(iter(options))} must be"), serve(**options):
        pass


def test_port_in_use_is_named(serve, service):
    port = urlsplit(service.url).port
    with pytest.raises(SettingsError, match=f"Cannot listen on port {port}"), serve(port=port):
        pass


def test_missing_extra_is_named(serve, monkeypatch):
    for name in ("tokvcr.server", "tokvcr.server.listener"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(SettingsError, match=r"needs the uvicorn package.*tokvcr\[server\]"), serve():
        pass
