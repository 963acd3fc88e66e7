"""The preview runs when the tests' clients are closed, and their settings may be in code alone."""

import json

from tests.support.builders import (
    build_user_message,
)
from tests.support.fake_server import compute_fake_count
from tests.support.samples import (
    NEW_MODEL,
    OLD_MODEL,
)
from tests.support.upgrades import read_upgrade_rows

SUITE = """
    import asyncio, json, os
    import anthropic, boto3, grpc, httpx, pytest
    from google.cloud.aiplatform_v1.services import prediction_service as vertex

    ENV, MODEL = json.loads(os.environ["SETTINGS"]), "claude-sonnet-4-6"
    URL, KEY = ENV["ANTHROPIC_BASE_URL"], ENV["ANTHROPIC_API_KEY"]
    REGION, ID, SECRET = ENV["AWS_REGION"], ENV["AWS_ACCESS_KEY_ID"], ENV["AWS_SECRET_ACCESS_KEY"]
    OPTIONS = {
        "Anthropic": dict(api_key=KEY, base_url=URL),
        "AnthropicFoundry": dict(
            api_key=ENV["ANTHROPIC_FOUNDRY_API_KEY"], base_url=ENV["ANTHROPIC_FOUNDRY_BASE_URL"]
        ),
        "AnthropicVertex": dict(
            region="global", project_id="p", access_token=ENV["TOKEN"], base_url=URL + "/v1"
        ),
        "AnthropicBedrock": dict(aws_region=REGION, aws_access_key=ID, aws_secret_key=SECRET, base_url=URL),
    }

    @pytest.fixture
    def arguments(request):
        return {"model": MODEL, "messages": [{"role": "user", "content": request.node.name}]}

    def adapt(name, arguments):
        return arguments | {"model": f"anthropic.{MODEL}"} if "Bedrock" in name else arguments

    @pytest.mark.parametrize("name", OPTIONS)
    def test_sync(name, arguments):
        with getattr(anthropic, name)(**OPTIONS[name]) as client:
            client.messages.count_tokens(**adapt(name, arguments))

    @pytest.mark.parametrize("name", OPTIONS)
    def test_async(name, arguments):
        async def count():
            async with getattr(anthropic, "Async" + name)(**OPTIONS[name]) as client:
                await client.messages.count_tokens(**adapt(name, arguments))
        asyncio.run(count())

    def test_boto3():
        client = boto3.client(
            "bedrock-runtime", REGION, endpoint_url=URL, aws_access_key_id=ID, aws_secret_access_key=SECRET
        )
        messages = [{"role": "user", "content": [{"text": "test_boto3"}]}]
        client.count_tokens(modelId=f"anthropic.{MODEL}", input={"converse": {"messages": messages}})
        client.close()

    def test_http(arguments):
        headers = {"x-api-key": KEY, "anthropic-version": "2023-06-01"}
        httpx.post(f"{URL}/v1/messages/count_tokens", json=arguments, headers=headers).raise_for_status()

    def test_aiplatform(arguments):
        channel = grpc.insecure_channel(ENV["GRPC"])
        transport = vertex.transports.PredictionServiceGrpcTransport(channel=channel)
        body = json.dumps(arguments | {"anthropic_version": "vertex-2023-10-16"}).encode()
        vertex.PredictionServiceClient(transport=transport).raw_predict(
            endpoint="projects/p/locations/global/publishers/anthropic/models/count-tokens",
            http_body={"content_type": "application/json", "data": body},
        )
"""


def test_every_client_is_previewed_on_its_own_backend(project, service):
    known = service.env() | {"TOKEN": service.account.google_access_token, "GRPC": service.grpc_address}
    env = {"SETTINGS": json.dumps(known)}
    mantle = {name: value for name, value in known.items() if "MANTLE" in name}
    project.write("test_clients.py", SUITE)
    options = (f"--tokvcr-upgrade={NEW_MODEL}", "--tokvcr-report=report.json")

    assert project.run(*options, env=env | mantle | {"FORCE_VCR": "1"}).ret == 0
    rows = read_upgrade_rows(project)
    assert len(rows) == 11
    for test, row in rows.items():
        on_bedrock = "Bedrock" in test or "boto3" in test
        assert row["model_after"] == "anthropic." * on_bedrock + NEW_MODEL
        assert [row["before"], row["after"]] == [
            compute_fake_count(model=item, messages=[build_user_message(test)])
            for item in (OLD_MODEL, NEW_MODEL)
        ]
        assert ("must use Mantle" in str(row.get("flags"))) == on_bedrock
    answered = [call.backend for call in service.counts if NEW_MODEL in call.model and call.status == 200]
    assert sorted(answered) == sorted(["direct", "vertex", "mantle"] * 3 + ["foundry"] * 2)

    assert project.replay(*options, env=env).ret == 0
    assert read_upgrade_rows(project) == rows
