"""Language features of recent Python versions."""

import builtins
import inspect
import sys
import uuid

import pytest

import tokvcr
from tests.integration.backends.routes import ANTHROPIC_ROUTES, MODEL, build_messages, parametrize_routes
from tests.support.fake_server import compute_fake_count
from tokvcr.api.watch import WatchedCounts

HELLO = build_messages("Hello")
needs_3_15 = pytest.mark.skipif(sys.version_info < (3, 15), reason="new in Python 3.15")


def picture(**source):
    return build_messages([{"type": "image", "source": source}])


PICTURE = picture(type="base64", media_type="image/png", data="AAAA")


def frozen(value):
    if isinstance(value, dict):
        return builtins.frozendict({key: frozen(item) for key, item in value.items()})
    return tuple(map(frozen, value)) if isinstance(value, list) else value


@needs_3_15
@parametrize_routes(ANTHROPIC_ROUTES)
def test_a_frozendict_has_the_key_of_a_dict(route, harness, service):
    with harness.recording():
        tokens = route.count(service, messages=PICTURE)
    with harness.replaying():
        assert route.count(None, messages=frozen(PICTURE)) == tokens


@needs_3_15
def test_a_frozendict_is_prepared_like_a_dict(harness, service):
    use = {"type": "tool_use", "id": "toolu_1", "name": "find", "input": {}}
    answer = build_messages([{"type": "tool_result", "tool_use_id": "toolu_1", "content": "Sent."}])

    def history(block):
        return [*build_messages("Where is it?"), {"role": "assistant", "content": [block]}, *answer]

    with harness.recording() as tokens:
        tokens.count(model=MODEL, messages=frozen(history(use | {"caller": {"type": "direct"}})))
    with harness.replaying() as tokens, pytest.raises(tokvcr.RequestError, match="url"):
        tokens.count(model=MODEL, messages=frozen(picture(type="url", url="https://example.com/a.png")))

    assert [call.body["messages"] for call in service.counts[:1]] == [history(use)]


@pytest.mark.parametrize("make", [uuid.uuid6, uuid.uuid7, uuid.uuid8])
def test_newer_kinds_of_uuid_are_masked(harness, make):
    def count(tokens):
        return tokens.count(model=MODEL, messages=build_messages(f"Orders {make()} and {make().hex}"))

    with harness.recording() as tokens:
        recorded = count(tokens)
    with harness.replaying() as tokens:
        assert count(tokens) == recorded


LAZY_APP = f"""
    lazy import anthropic
    lazy import boto3

    def count():
        reply = anthropic.Anthropic().messages.count_tokens(model="{MODEL}", messages={HELLO})
        assert reply.input_tokens == {compute_fake_count(model=MODEL, messages=HELLO)}
        converse = {{"converse": {{"messages": {build_messages([{"text": "Hello"}])}}}}}
        boto3.client("bedrock-runtime").count_tokens(modelId="anthropic.{MODEL}", input=converse)
"""
# pytest itself does not start with every import lazy, but an application may.
ALL_LAZY = "[sys.executable, '-X', 'lazy_imports=all', '-c', 'import app; app.count()']"


@needs_3_15
@pytest.mark.parametrize(
    "call", ["app.count()", f"subprocess.run({ALL_LAZY}, check=True)"], ids=["named", "all, in a child"]
)
def test_lazy_imports_are_intercepted(project, service, call):
    project.write("app.py", LAZY_APP)
    project.write("test_app.py", f"import app, subprocess, sys\n\ndef test_counts():\n    {call}")

    project.record().assert_outcomes(passed=1)
    project.replay().assert_outcomes(passed=1)
    assert len(service.counts) == 2

    project.edit("app.py", "Hello", "Howdy")
    project.replay().stdout.fnmatch_lines(["*No fixture for this request*", "*1 failed*"])


def test_the_public_signatures_can_be_inspected():
    exported = [getattr(tokvcr, name) for name in tokvcr.__all__]
    methods = [
        vars(owner)[name] for owner in (*exported, WatchedCounts) for name in vars(owner) if name[0] != "_"
    ]
    functions = list(filter(inspect.isfunction, [*exported, *methods]))

    assert tokvcr.Count.assert_within in functions
    for function in functions:
        assert inspect.signature(function).return_annotation is not inspect.Signature.empty
