"""Arguments of `tokens.count` that are not fields of a Messages body, or are meant for another provider."""

import anthropic
import pytest
from mcp.types import Tool

from tests.integration.backends.routes import MODEL, build_messages
from tokvcr import RequestError

HELLO = build_messages("Hello there")
SCHEMA = {"type": "object", "properties": {"title": {"type": "string"}}}


@pytest.mark.parametrize("has_client", [False, True])
def test_workspace_and_user_profile_are_headers_outside_the_key(harness, service, has_client):
    with harness.recording() as tokens:
        client = anthropic.Anthropic() if has_client else None
        request = {"model": MODEL, "messages": HELLO, "client": client}
        count = tokens.count(**request, workspace_id="wrkspc_one", user_profile_id="uprof_one")
        tokens.count(**request, extra_headers={"X-Team": "support"}, system="Be brief.")
        count.breakdown()
    with harness.replaying() as tokens:
        assert tokens.count(model=MODEL, messages=HELLO, workspace_id="wrkspc_two") == count

    first, second, *partials = (call.headers for call in service.counts)
    assert (first["anthropic-workspace-id"], first["anthropic-user-profile-id"]) == (
        "wrkspc_one",
        "uprof_one",
    )
    assert (second["x-team"], second.get("anthropic-workspace-id")) == ("support", None)
    assert {headers["anthropic-workspace-id"] for headers in partials} == {"wrkspc_one"}
    assert "_one" not in harness.dump_fixtures()


def test_extra_query_is_in_the_key(harness, service):
    with harness.recording() as tokens:
        anthropic.Anthropic().messages.count_tokens(model=MODEL, messages=HELLO, extra_query={"exact": True})
        tokens.count(model=MODEL, messages=HELLO, extra_query={"exact": True})
        assert len(service.counts) == 1
        tokens.count(model=MODEL, messages=HELLO, extra_query={"exact": False})
        assert len(service.counts) == 2


def test_mcp_tools_are_converted(harness, service):
    tool = Tool(name="find", title="Find", description="Finds it.", input_schema=SCHEMA, output_schema=SCHEMA)
    expected = {"name": "find", "description": "Finds it.", "input_schema": SCHEMA}
    with harness.recording() as tokens:
        for given in (tool, tool.model_dump(by_alias=True), expected):
            tokens.count(model=MODEL, messages=HELLO, tools=[given])
    assert [call.body["tools"] for call in service.counts] == [[expected]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "gpt-5"}, "model='gpt-5' is not a Claude model"),
        ({"model": "gpt-5", "fallback": True}, "not a Claude model"),
        ({"model": "openai/o3"}, "not a Claude model"),
        ({"model": "gemini-2.5-pro", "backend": "vertex"}, "not a Claude model"),
        ({"model": "us.amazon.nova-pro-v1:0", "backend": "bedrock"}, "not a Claude model"),
        ({"model": "Llama-3.3-70B-Instruct", "backend": "foundry"}, "not a Claude model"),
        ({"tools": [{"type": "function", "function": {"name": "find"}}]}, r"tools\[0\].*'function'"),
        ({"tools": ["find"]}, r"tools\[0\] must be a tool definition, not a str"),
        ({"workspace_id": 7}, "workspace_id must be a string, not 7"),
    ],
)
def test_input_for_another_provider_is_never_sent(harness, service, arguments, message):
    for run in (harness.recording(), harness.replaying()):
        with run as tokens, pytest.raises(RequestError, match=message):
            tokens.count(**{"model": MODEL, "messages": HELLO} | arguments)
    assert service.requests == []


def test_count_is_not_moved_to_another_provider(harness, service):
    with harness.recording() as tokens, pytest.raises(RequestError, match="counts only Claude models"):
        tokens.count(model=MODEL, messages=HELLO).on("gpt-5")
    assert len(service.counts) == 1


def test_declared_gateway_model_is_sent(harness, project, service):
    project.write_settings(models={"qwen3-32b": {"window": 32_768}})
    service.force(200, {"input_tokens": 12})
    for context in harness.record_then_replay():
        with context as tokens:
            assert tokens.count(model="qwen3-32b", messages=HELLO) == 12
