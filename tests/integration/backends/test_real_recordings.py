"""Real counts, sent through the SDKs to a fake server that repeats the recorded responses."""

import json
from urllib.parse import unquote

import pytest

from tests.support import paths

RECORDINGS = paths.RECORDINGS / "counts.jsonl"

SUITE = """
    import base64, inspect, json
    from pathlib import Path
    import anthropic, boto3, botocore.exceptions, pytest

    def count_with_anthropic(case):
        client = getattr(anthropic, case["client"])()
        messages = client.beta.messages if "beta=true" in case["url"] else client.messages
        known = inspect.signature(messages.count_tokens).parameters
        fields = {name: value for name, value in case["request"].items() if name in known}
        others = {name: value for name, value in case["request"].items() if name not in known}
        try:
            return 200, messages.count_tokens(**fields, extra_body=others).input_tokens
        except anthropic.APIStatusError as error:
            return error.status_code, error.body["error"]["message"]

    def count_with_boto3(case):
        given = case["request"]["input"]
        if "invokeModel" in given:
            given = {"invokeModel": {"body": base64.b64decode(given["invokeModel"]["body"])}}
        client = boto3.client("bedrock-runtime")
        try:
            return 200, client.count_tokens(modelId=case["model"], input=given)["inputTokens"]
        except client.exceptions.ValidationException as error:
            return error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"]["Message"]

    def marked(case):
        return pytest.param(case, marks=pytest.mark.tokvcr(errors=case["status"] != 200))

    @pytest.mark.parametrize("case", [marked(case) for case in json.loads(Path("cases.json").read_text())])
    def test_case(case):
        count = count_with_boto3 if case["client"] == "boto3" else count_with_anthropic
        assert count(case) == (case["status"], case["expected"])
"""


def cases():
    for row in map(json.loads, RECORDINGS.read_text(encoding="utf-8").splitlines()):
        reply = row["response"]
        expected = (
            reply.get("input_tokens") or reply.get("inputTokens") or reply.get("error", reply).get("message")
        )
        if row["backend"] == "bedrock":
            model = unquote(row["url"].split("/model/")[1].removesuffix("/count-tokens"))
            yield row | {"client": "boto3", "model": model, "expected": expected}
        elif row["backend"] == "direct":
            for client in ("Anthropic", "AnthropicVertex", "AnthropicFoundry"):
                yield row | {"client": client, "expected": expected}


@pytest.mark.skipif(not RECORDINGS.exists(), reason="the real recordings are not beside this checkout")
def test_every_claude_count_records_and_replays(project, service):
    every = list(cases())
    # A request that the recordings repeat is asked only once.
    distinct = {
        json.dumps([it["client"], it.get("model"), it["request"]], sort_keys=True): it for it in every
    }
    for case in distinct.values():
        service.force(case["status"], case["response"])
    project.write("cases.json", json.dumps(every))
    project.write("test_recordings.py", SUITE)

    project.record().assert_outcomes(passed=len(every))
    service.stop()
    project.replay().assert_outcomes(passed=len(every))

    assert len(project.read_fixtures()) == len(service.counts) == len(distinct)
    assert {case["backend"] for case in every} == {"direct", "bedrock"}
    for case, call in zip(distinct.values(), service.counts, strict=True):
        if case["backend"] == "direct":
            assert call.body.items() >= case["request"].items()
