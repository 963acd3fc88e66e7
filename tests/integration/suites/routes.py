"""Functions that count one request through each client library."""

import asyncio
import base64
import json
import os

from tests.support.builders import MODEL
from tests.support.fake_server import compute_fake_count

BEDROCK_MODEL = "anthropic.claude-sonnet-4-6"
MESSAGES = [{"role": "user", "content": "How far is the lighthouse?"}]
REQUEST = {"model": MODEL, "messages": MESSAGES}
TOKENS = compute_fake_count(**REQUEST)


def direct():
    """The URL, headers and body of a plain HTTP count on the Claude API."""
    url = f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages/count_tokens"
    return url, {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}, REQUEST


def wire(backend, service):
    account = service.account
    if backend == "direct":
        return direct()
    if backend == "foundry":
        headers = {"api-key": account.foundry_key, "anthropic-version": "2023-06-01"}
        return f"{service.url}/foundry/anthropic/v1/messages/count_tokens", headers, REQUEST
    if backend == "vertex":
        place = "projects/p/locations/global/publishers/anthropic/models/count-tokens:rawPredict"
        headers = {"authorization": f"Bearer {account.google_access_token}"}
        return f"{service.url}/v1/{place}", headers, {"anthropic_version": "vertex-2023-10-16", **REQUEST}
    body = {"input": {"invokeModel": {"body": base64.b64encode(_build_invoke_body().encode()).decode()}}}
    headers = {"authorization": f"Bearer {account.aws_api_key}"}
    return f"{service.url}/model/{BEDROCK_MODEL}/count-tokens", headers, body


def count_with_anthropic(name="Anthropic", **options):
    import anthropic

    request = {**REQUEST, "model": BEDROCK_MODEL if "Bedrock" in name else MODEL}
    client = getattr(anthropic, name)(max_retries=0, **options)

    async def count():
        async with client:
            return await client.messages.count_tokens(**request)

    if name.startswith("Async"):
        return asyncio.run(count()).input_tokens
    with client:
        return client.messages.count_tokens(**request).input_tokens


def count_with_aiohttp():
    import anthropic

    return count_with_anthropic("AsyncAnthropic", http_client=anthropic.DefaultAioHttpClient())


def create_boto_client(**options):
    import boto3

    return boto3.client("bedrock-runtime", **options)


def count_with_boto(client=None):
    return (client or create_boto_client()).count_tokens(**_build_boto_arguments())["inputTokens"]


def count_with_aiobotocore(config=None):
    from aiobotocore.session import get_session

    async def count():
        async with get_session().create_client("bedrock-runtime", config=config) as client:
            return await client.count_tokens(**_build_boto_arguments())

    return asyncio.run(count())["inputTokens"]


def count_with_aiplatform(service, transport):
    import google.auth
    import grpc
    from google.cloud import aiplatform_v1

    request = {
        "endpoint": "projects/p/locations/global/publishers/anthropic/models/count-tokens",
        "http_body": {"data": json.dumps(REQUEST).encode()},
    }
    make = aiplatform_v1.PredictionServiceClient.get_transport_class(transport)

    async def count():
        async with grpc.aio.insecure_channel(service.grpc_address) as channel:
            client = aiplatform_v1.PredictionServiceAsyncClient(
                transport=make(channel=lambda *_, **__: channel)
            )
            return await client.raw_predict(request)

    if transport == "grpc_asyncio":
        return json.loads(asyncio.run(count()).data)["input_tokens"]
    if transport == "grpc":
        carrier = make(channel=grpc.insecure_channel(service.grpc_address))
    else:
        carrier = make(host=service.url, url_scheme="http", credentials=google.auth.default()[0])
    with aiplatform_v1.PredictionServiceClient(transport=carrier) as client:
        return json.loads(client.raw_predict(request).data)["input_tokens"]


def count_with_http(library, **options):
    """`library` is httpx, httpx2 or requests, or a client of one of them."""
    url, headers, body = direct()
    return library.post(url, headers=headers, json=body, **options).json()["input_tokens"]


def _build_invoke_body():
    return json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 1, "messages": MESSAGES})


def _build_boto_arguments():
    return {"modelId": BEDROCK_MODEL, "input": {"invokeModel": {"body": _build_invoke_body()}}}
