"""The commands and the miss message, for OpenAI and Gemini."""

import io
import json
from pathlib import Path

import pytest
from PIL import Image

import tokvcr
from tests.support.cli import get_only_row

GPT, GEMINI = "gpt-5", "gemini-2.5-flash"
MESSAGES = [{"role": "user", "content": "Where is my order?"}]
CONTENTS = [{"role": "user", "parts": [{"text": "Where is my order?"}]}]
FUNCTION = {"name": "find_order", "description": "Find an order by its id."}
MCP_LISTING = {"tools": [FUNCTION | {"inputSchema": {"type": "object"}}]}
GEMINI_BODY = {"contents": CONTENTS, "tools": [{"functionDeclarations": [FUNCTION]}]}
REQUESTS = {
    "responses": {"model": GPT, "input": MESSAGES, "tools": [{"type": "function", **FUNCTION}]},
    "chat": {"model": GPT, "messages": MESSAGES, "tools": [{"type": "function", "function": FUNCTION}]},
    "gemini": {"model": GEMINI, **GEMINI_BODY},
}
each_model = pytest.mark.parametrize(("model", "backend"), [(GPT, "openai"), (GEMINI, "gemini")])


@pytest.fixture(autouse=True)
def _disable_tiktoken(monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")


@each_model
def test_count_selects_the_backend_of_the_model(cli, connected, model, backend):
    image = io.BytesIO()
    Image.new("RGB", (8, 8)).save(image, "PNG")
    files = {
        "text": b"Hello",
        "image": image.getvalue(),
        "pdf": b"%PDF-1.4",
        "tools": json.dumps(MCP_LISTING).encode(),
    }
    for kind, content in files.items():
        Path(kind).write_bytes(content)
    assert "count (method: byte rule)" in cli("count", "text", "-m", model).out
    for record in (True, False):
        rows = cli("count", *files, "-m", model, "--json", record=record).json["counts"]
        assert [(row["kind"], row["backend"], row["source"]) for row in rows] == [
            (kind, backend, "api") for kind in files
        ]
    assert [call.backend for call in connected.counts] == [backend] * len(files)


def test_count_compares_providers_on_one_input(cli):
    models = ("claude-sonnet-4-6", GPT, GEMINI)
    rows = cli("count", "-", *(f"--model={model}" for model in models), "--json", stdin=b"Hi").json["counts"]
    assert [row["backend"] for row in rows] == ["direct", "openai", "gemini"]
    assert [row["estimate_method"] for row in rows[1:]] == ["byte rule"] * 2


def test_request_file_is_not_sent_to_another_provider(cli, connected):
    request = json.dumps({"model": "claude-sonnet-4-6", "messages": MESSAGES}).encode()
    result = cli("count", "-", "-m", GPT, stdin=request, record=True)
    assert (result.code, connected.counts) == (2, [])
    assert "pass --backend openai" in result.err


@pytest.mark.parametrize("api", REQUESTS)
def test_request_file_is_counted_listed_and_shown(cli, connected, api):
    row = get_only_row(cli("count", "-", "--json", stdin=json.dumps(REQUESTS[api]).encode(), record=True))
    assert (row["kind"], row["source"]) == ("request", "converted" if api == "chat" else "api")
    (listed,) = cli("list", "--json", "--backend", row["backend"]).json["fixtures"]
    assert (listed["api"], listed["source"], listed["preview"]) == (api, row["source"], "Where is my order?")
    assert "name: find_order" in cli("show", row["key"]).out


def test_forms_of_a_gemini_request_file_share_a_fixture(cli, connected):
    bodies = [
        GEMINI_BODY,
        {"generateContentRequest": {"model": f"models/{GEMINI}", **GEMINI_BODY}},
        {"model": GEMINI, "contents": "Where is my order?", "config": {"tools": GEMINI_BODY["tools"]}},
    ]
    for body in bodies:
        assert cli("count", "-", "-m", GEMINI, stdin=json.dumps(body).encode(), record=True).code == 0
    assert len(connected.counts) == 1


@pytest.mark.parametrize(
    ("text", "model", "cause"),
    [
        ('{"model": "gpt-5", "input": 1}', GPT, "$.input"),
        ('{"input": [{"role": "user"},]}', GPT, "not valid JSON"),
        ('{"model": "gpt-5", "input": "Hi",}', GEMINI, "not valid JSON"),
        ('{"model": "gemini-2.5-flash", "contents": 1}', GEMINI, "$.contents"),
    ],
)
def test_invalid_request_file_is_an_error(cli, text, model, cause):
    result = cli("count", "-", "-m", model, stdin=text.encode())
    assert result.code == 2
    assert cause in result.err


@each_model
def test_context_counts_files_and_tools(cli, connected, model, backend):
    Path("AGENTS.md").write_text("Run the tests before each commit.")
    Path("tools.json").write_text(json.dumps(MCP_LISTING))
    arguments = ("context", "-m", model, "--mcp", "shop=tools.json")
    assert (
        f"not {'GPT' if backend == 'openai' else 'Gemini'}'s count (method: byte rule)" in cli(*arguments).out
    )
    summary = cli(*arguments, "--json", record=True).json
    assert (summary["backend"], summary["errors"]) == (backend, [])
    assert [(item["source"], item["tokens"] > 0) for item in summary["items"]] == [("api", True)] * 3


@pytest.mark.parametrize(
    ("api", "field"),
    [
        ("responses", "tools[find_order].description"),
        ("chat", "tools[find_order].function.description"),
        ("gemini", "tools[0].functionDeclarations[find_order].description"),
    ],
)
def test_miss_names_the_changed_tool(harness, api, field):
    arguments = REQUESTS[api] | {"backend": "gemini" if api == "gemini" else "openai"}
    with harness.recording() as tokens:
        tokens.count(**arguments)
    changed = json.loads(json.dumps(arguments).replace("its id", "its id or its date"))
    with pytest.raises(tokvcr.FixtureMiss) as miss, harness.replaying() as tokens:
        tokens.count(**changed)
    assert f"@ {field}\n" in str(miss.value)
    assert "+ Find an order by its id or its date." in str(miss.value)
    assert "Estimated change: +3 tokens" in str(miss.value)
    assert "(byte rule)" in str(miss.value)
