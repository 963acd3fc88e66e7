"""MCP servers: in process, on stdio, on a loopback URL, and as saved listings."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import tokvcr
from tests.support.builders import MODEL
from tests.support.cli import get_only_row
from tests.support.fake_server.counting import compute_fake_count
from tokvcr.config.settings import load_settings
from tokvcr.errors import RequestError, TokvcrError
from tokvcr.sources.mcp import load_server

SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}}
TOOL = {"name": "find.order", "description": "Find an order.", "inputSchema": SCHEMA}
CREDENTIAL = "dummy-credential-value"
SERVER_SOURCE = """
from mcp.server import MCPServer
server = MCPServer("shop", instructions="Look up orders.")
print("Started", file=__import__("sys").stderr if __name__ == "__main__" else None)

@server.tool()
def find_order(id: str):
    "Find an order."

if __name__ == "__main__":
    server.run()
"""


def load_items(spec, *, is_recording=False):
    return load_server("my shop", spec, load_settings(), is_recording=is_recording)


def load_saved_items(listing):
    Path("tools.json").write_text(json.dumps(listing))
    return load_items("tools.json")


class PagingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.credentials.append(self.headers["authorization"])
        reply = {"error": {"code": -32601, "message": "Method not found"}}
        if request["method"] == "initialize":
            result = {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "shop", "version": "1"},
                "instructions": f"Signed in with {CREDENTIAL}.",
            }
            reply = {"result": result}
        elif request["method"] == "tools/list":
            reply = {"result": self.server.pages[request.get("params", {}).get("cursor")]}
        content = json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **reply}).encode()
        self.send_response(200 if "id" in request else 202)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def remote(root):
    with ThreadingHTTPServer(("127.0.0.1", 0), PagingHandler) as server:
        server.url, server.credentials = f"http://127.0.0.1:{server.server_port}/mcp", []
        server.pages = {None: {"tools": [TOOL], "nextCursor": "2"}, "2": {"tools": [TOOL | {"name": "pay"}]}}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_in_process_and_stdio_servers_have_equal_items(root, capsys):
    Path("mcp_shop_server.py").write_text(SERVER_SOURCE)
    server, tool = items = load_items("mcp_shop_server:server")
    assert (server.text, server.always_loaded) == ("Look up orders.\nmcp__my_shop__find_order", True)
    assert (tool.tools[0]["description"], tool.always_loaded) == ("Find an order.", False)
    assert capsys.readouterr().out == ""
    assert load_items([sys.executable, "mcp_shop_server.py"]) == items


def test_remote_listing_is_paged_recorded_and_replayed(remote, monkeypatch):
    spec = {"url": remote.url, "headers": {"Authorization": "Bearer ${SHOP_LOGIN}"}}
    with pytest.raises(TokvcrError, match=r"'my shop'.*not recorded.*FORCE_VCR=1"):
        load_items(spec)
    assert remote.credentials == []

    monkeypatch.setenv("SHOP_LOGIN", CREDENTIAL)
    items = load_items(spec, is_recording=True)
    assert [item.name for item in items] == ["my shop", "mcp__my_shop__find_order", "mcp__my_shop__pay"]
    assert set(remote.credentials) == {f"Bearer {CREDENTIAL}"}
    (path,) = Path("fixtures").iterdir()
    assert not any(text in path.read_text() for text in (CREDENTIAL, "127.0.0.1", "Authorization"))

    remote.pages["2"]["tools"] = []
    remote.credentials.clear()
    with monkeypatch.context() as patch:
        patch.delenv("SHOP_LOGIN")
        patch.setitem(sys.modules, "mcp.client.client", None)
        assert load_items(spec) == items
        with pytest.raises(TokvcrError, match="`url` or `headers` changed"):
            load_items(spec | {"url": f"{remote.url}?toolset=all"})
    assert remote.credentials == []
    assert len(load_items(spec, is_recording=True)) == 2


def test_repeated_cursor_keeps_previous_recording(remote):
    items = load_items(remote.url, is_recording=True)
    remote.pages["2"]["nextCursor"] = "2"
    with pytest.raises(TokvcrError, match="cursor '2' twice"):
        load_items(remote.url, is_recording=True)
    assert load_items(remote.url) == items


@pytest.mark.skipif(os.name != "posix", reason="uses sh and ps")
@pytest.mark.parametrize(
    ("script", "timeout", "expected_message"),
    [
        ("cat >/dev/null", 0.3, "timeout=0.3 seconds"),
        ("echo no database >&2; exit 3", 30, "stderr ends with: no database"),
    ],
)
def test_failed_server_leaves_no_process(root, script, timeout, expected_message):
    command = ["sh", "-c", f"sleep 60 >/dev/null & echo $! >child.pid; {script}"]
    with pytest.raises(TokvcrError, match=f"'my shop'.*{expected_message}"):
        load_items({"command": command, "timeout": timeout})
    pid = Path("child.pid").read_text().strip()
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    assert state.strip()[:1] in ("", "Z")


def test_blocking_in_process_server_times_out(root, monkeypatch):
    event = threading.Event()
    monkeypatch.setattr("pkgutil.resolve_name", lambda _: event.wait())
    with pytest.raises(TokvcrError, match=r"timeout=0\.05 seconds"):
        load_items({"import_path": "shop:server", "timeout": 0.05})
    event.set()


def test_missing_extra_is_named(root, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp.client.client", None)
    with pytest.raises(TokvcrError, match=r"tokvcr\[mcp\]"):
        load_items("shop:server")


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        ("missing.json", "missing.json does not exist"),
        ("pyproject.toml", "cannot read .*pyproject.toml"),
        ("missing_module:server", "No module named 'missing_module'"),
        ("json:loads", "is a function, not an MCPServer"),
        ([], "exactly one of"),
        ({"comand": "shop"}, "unknown field `comand`"),
        ({"command": "shop", "timeout": 0}, "timeout"),
        ({"command": "shop", "headers": {"a": "b"}}, "`headers` requires `url`"),
        ({"command": "shop", "env": {"A": "${SHOP_UNSET}"}}, "SHOP_UNSET is not set"),
    ],
)
def test_error_names_server_and_cause(root, spec, expected_message):
    with pytest.raises(TokvcrError, match=f"MCP server 'my shop': .*{expected_message}"):
        load_items(spec)


@pytest.mark.parametrize(("always_loaded", "limit"), [(True, 4096), (False, 16_384)])
def test_long_descriptions_are_truncated(root, always_loaded, limit):
    tool = TOOL | {"description": "x" * (limit + 1), "_meta": {"anthropic/alwaysLoad": always_loaded}}
    server, item = load_saved_items({"tools": [tool], "instructions": "y" * 4097})
    assert item.tools[0]["description"] == "x" * limit + "… [truncated]"
    assert item.notes == (f"description truncated from {limit + 1:,} to {limit:,} characters",)
    assert server.text.splitlines() == ["y" * 4096 + "… [truncated]", *([] if always_loaded else [item.name])]


def test_incomplete_listing_is_rejected(count):
    listing = {"tools": [TOOL], "nextCursor": "2"}
    with pytest.raises(TokvcrError, match="nextCursor"):
        load_saved_items(listing)
    assert "nextCursor" in count(json.dumps(listing)).json["errors"][0]["message"]


def test_saved_listing_shares_fixture_with_request_without_messages(count, connected):
    from mcp.types import Tool

    tool = TOOL | {"name": "find_order", "title": "Find"}
    content = "\ufeff" + json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"tools": [tool]}}, indent=1)
    row = get_only_row(count(content.replace("\n", "\r\n"), record=True))
    expected = compute_fake_count(
        model=MODEL,
        messages=[{"role": "user", "content": "."}],
        tools=[{"name": "find_order", "description": "Find an order.", "input_schema": SCHEMA}],
    )
    assert (row["kind"], row["tokens"]) == ("tools", expected)
    with tokvcr.use("fixtures") as tokens:
        assert tokens.count(model=MODEL, tools=[Tool.model_validate(tool)]) == expected
    assert get_only_row(count(content, "--text"))["kind"] == "text"


def test_messages_may_be_omitted_only_with_system_or_tools(root):
    expected = tokvcr.estimate(model=MODEL, system="Be brief.", messages=[{"role": "user", "content": "."}])
    assert tokvcr.estimate(model=MODEL, system="Be brief.") == expected
    with pytest.raises(RequestError, match="nothing to count"):
        tokvcr.estimate(model=MODEL)
    with pytest.raises(RequestError, match="messages must be a list"):
        tokvcr.estimate(model=MODEL, system="Be brief.", messages=None)
