"""A common interface to every client that can count, and its implementations for Claude."""

import asyncio
import json
import os
from base64 import b64encode
from dataclasses import dataclass
from importlib import import_module
from itertools import product
from types import MappingProxyType

import anthropic
import pytest

from tests.integration.backends.apis import API_BY_BACKEND
from tests.support.builders import MODEL
from tests.support.fake_server import compute_fake_count

SDK = tuple(map(int, anthropic.__version__.split(".")[:2]))
AWS_MODEL = f"anthropic.{MODEL}"

# Each class, with the backend that it counts as and the release that first had it.
ANTHROPIC_CLIENTS = {
    "Anthropic": ("direct", (0, 49)),
    "AnthropicAWS": ("direct", (0, 125)),
    "AnthropicGoogleCloud": ("direct", (0, 125)),
    "AnthropicFoundry": ("foundry", (0, 75)),
    "AnthropicVertex": ("vertex", (0, 49)),
    "AnthropicBedrockMantle": ("mantle", (0, 125)),
    "AnthropicBedrock": ("bedrock", (2, 22)),
}


def build_messages(text):
    return [{"role": "user", "content": text}]


def get_project_and_region(service):
    return (service.account.google_project, service.account.google_region) if service else ("p", "eu")


def format_vertex_location(service):
    return "projects/{}/locations/{}".format(*get_project_and_region(service))


class Route:
    """`count` builds a client from the environment. `service` is None where nothing should be reached."""

    backend: str
    # Reasons to skip contract tests for this client, by clause.
    exceptions = MappingProxyType({})

    @property
    def api(self):
        return API_BY_BACKEND[self.backend]

    @property
    def model(self):
        return AWS_MODEL if self.backend in ("bedrock", "mantle") else self.api.model

    def compute_expected_count(self, messages):
        return compute_fake_count(model=self.api.model, **self.api.build_body(messages))

    def get_extra_variables(self, service):
        """Return the variables that this route needs in addition to `service.env()`."""
        return {}

    def build_reply(self, tokens):
        field = "inputTokens" if self.backend == "bedrock" else self.api.count_field
        return self.encode_response({field: tokens})

    def skip_if_unsupported(self, clause):
        if clause in self.exceptions:
            pytest.skip(self.exceptions[clause])

    def encode_messages(self, messages):
        return self.api.encode_messages(messages)

    def encode_response(self, reply):
        return reply


@dataclass(frozen=True)
class AnthropicRoute(Route):
    name: str
    is_async: bool = False
    resource: str = "messages"
    wrapper: str = "plain"

    def __str__(self):
        return f"anthropic-{'Async' * self.is_async}{self.name}-{self.resource}-{self.wrapper}"

    @property
    def backend(self):
        return ANTHROPIC_CLIENTS[self.name][0]

    @property
    def exists(self):
        is_vertex_beta = (self.name, self.resource) == ("AnthropicVertex", "beta")
        # Vertex's beta resource came later, and its raw forms later still.
        since = ((0, 75) if self.wrapper == "plain" else (2, 0)) if is_vertex_beta else (0, 0)
        return max(since, ANTHROPIC_CLIENTS[self.name][1]) <= SDK

    def build(self, **options):
        return getattr(anthropic, "Async" * self.is_async + self.name)(**{"max_retries": 0, **options})

    def count(self, service, *, betas=(), unknown=None, **request):
        if betas and self.resource == "beta":
            request["betas"] = betas
        elif betas:
            request["extra_headers"] = {"anthropic-beta": ",".join(betas)}
        return self.call(self.build(), extra_body=unknown, **request)

    def call(self, client, **request):
        messages = client.beta.messages if self.resource == "beta" else client.messages
        request = {"model": self.model, **request}
        if self.is_async:
            reply = asyncio.run(self._call_async(client, messages, request))
        else:
            reply = self._call(client, messages, request)
        beta = self.resource == "beta"
        expected = anthropic.types.beta.BetaMessageTokensCount if beta else anthropic.types.MessageTokensCount
        assert isinstance(reply, expected)
        return reply.input_tokens

    def _call(self, client, messages, request):
        with client:
            if self.wrapper == "plain":
                return messages.count_tokens(**request)
            if self.wrapper == "raw":
                return _check_response(messages.with_raw_response.count_tokens(**request)).parse()
            with messages.with_streaming_response.count_tokens(**request) as response:
                return _check_response(response).parse()

    async def _call_async(self, client, messages, request):
        async with client:
            if self.wrapper == "plain":
                return await messages.count_tokens(**request)
            if self.wrapper == "raw":
                parsed = _check_response(await messages.with_raw_response.count_tokens(**request)).parse()
                return await parsed if SDK >= (1, 0) else parsed
            async with messages.with_streaming_response.count_tokens(**request) as response:
                return await _check_response(response).parse()

    error_type = anthropic.APIStatusError

    def get_status(self, error):
        return error.status_code


def _check_response(response):
    assert (response.status_code, response.http_request.method) == (200, "POST")
    assert response.elapsed.total_seconds() >= 0
    return response


@dataclass(frozen=True)
class BotoRoute(Route):
    is_async: bool = False
    form: str = "invokeModel"
    backend = "bedrock"

    def __str__(self):
        return f"{'aiobotocore' if self.is_async else 'boto3'}-{self.form}"

    def encode_messages(self, messages):
        if self.form == "invokeModel":
            return messages
        return [{"role": turn["role"], "content": [{"text": turn["content"]}]} for turn in messages]

    def count(self, service, *, messages, model=AWS_MODEL, betas=(), unknown=None):
        extra = {**(unknown or {}), **({"anthropic_beta": list(betas)} if betas else {})}
        body = {"messages": self.encode_messages(messages)}
        if self.form == "converse":
            body |= {"additionalModelRequestFields": extra} if extra else {}
            return self.call(modelId=model, input={"converse": body})
        body |= {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 50, **extra}
        return self.call(modelId=model, input={"invokeModel": {"body": json.dumps(body)}})

    def call(self, **parameters):
        reply = asyncio.run(self._call_async(parameters)) if self.is_async else self._call(parameters)
        assert reply.keys() == {"inputTokens", "ResponseMetadata"}
        assert reply["ResponseMetadata"]["HTTPStatusCode"] == 200
        return reply["inputTokens"]

    def _call(self, parameters):
        import boto3

        session = boto3.Session(botocore_session=share_loader(import_module("botocore.session")))
        config = boto3.session.Config(retries={"total_max_attempts": 1})
        return session.client("bedrock-runtime", config=config).count_tokens(**parameters)

    async def _call_async(self, parameters):
        session = share_loader(import_module("aiobotocore.session"))
        config = import_module("aiobotocore.config").AioConfig(retries={"total_max_attempts": 1})
        async with session.create_client("bedrock-runtime", config=config) as client:
            return await client.count_tokens(**parameters)

    @property
    def error_type(self):
        return import_module("botocore.exceptions").ClientError

    def get_status(self, error):
        return error.response["ResponseMetadata"]["HTTPStatusCode"]


_loaders = []


def share_loader(module):
    """A new session, with no credentials cached, that need not read the service's model again."""
    session = module.get_session()
    if not _loaders:
        _loaders.append(session.get_component("data_loader"))
    session.register_component("data_loader", _loaders[0])
    return session


@dataclass(frozen=True)
class AiplatformRoute(Route):
    version: str = "v1"
    transport: str = "grpc"
    backend = "vertex"
    service_name = "PredictionService"
    method_name = "raw_predict"

    def __str__(self):
        return f"aiplatform-{self.version}-{self.transport}"

    @property
    def exceptions(self):
        if "grpc" in self.transport:
            return {"413": "gRPC has no such status"}
        return {"5xx": "google-auth waits and tries again, for seconds"} if "async" in self.transport else {}

    @property
    def module(self):
        return import_module(f"google.cloud.aiplatform_{self.version}.services.prediction_service")

    def encode_response(self, reply):
        return {"data": b64encode(json.dumps(reply).encode()).decode()} if "rest" in self.transport else reply

    def build(self, service):
        is_async = "async" in self.transport
        client_type = getattr(self.module, f"{self.service_name}{'Async' * is_async}Client")
        if service is None:
            endpoint = os.environ.get("GOOGLE_VERTEX_BASE_URL", "").removeprefix("http://")
            return client_type(transport=self.transport, client_options={"api_endpoint": endpoint or None})
        if self.transport == "rest":
            return client_type(transport="rest", client_options={"api_endpoint": service.url})
        transport_type = client_type.get_transport_class(self.transport)
        if self.transport == "rest_asyncio":
            static = import_module("google.auth.aio.credentials").StaticCredentials
            credentials = static(service.account.google_access_token)
            return client_type(transport=transport_type(host=service.url, credentials=credentials))
        channel = import_module("grpc.aio" if is_async else "grpc").insecure_channel(service.grpc_address)
        return client_type(transport=transport_type(channel=channel))

    def message(self, service, *, unknown=None, **request):
        body = {"anthropic_version": "vertex-2023-10-16", "model": MODEL, **request, **(unknown or {})}
        return {
            "endpoint": f"{format_vertex_location(service)}/publishers/anthropic/models/count-tokens",
            "http_body": {"content_type": "application/json", "data": json.dumps(body).encode()},
        }

    def arguments(self, service, *, betas=(), **request):
        metadata = [("anthropic-beta", ",".join(betas))] if betas else []
        return {**self.message(service, **request), "metadata": metadata}

    def count(self, service, **request):
        reply = self.call(service, self.arguments(service, **request))
        assert isinstance(reply, import_module("google.api.httpbody_pb2").HttpBody)
        return json.loads(reply.data)["input_tokens"]

    def call(self, service, arguments):
        if "async" in self.transport:
            return asyncio.run(self._call_async(service, arguments))
        with self.build(service) as client:
            return getattr(client, self.method_name)(**arguments)

    async def _call_async(self, service, arguments):
        async with self.build(service) as client:
            return await getattr(client, self.method_name)(**arguments)

    @property
    def error_type(self):
        return import_module("google.api_core.exceptions").GoogleAPICallError

    def get_status(self, error):
        return error.code


def _build_anthropic_routes(resources, wrappers):
    routes = product(ANTHROPIC_CLIENTS, (False, True), resources, wrappers)
    return [route for route in (AnthropicRoute(*fields) for fields in routes) if route.exists]


BOTO_ROUTES = [BotoRoute(*fields) for fields in product((False, True), ("invokeModel", "converse"))]
AIPLATFORM_ROUTES = [
    AiplatformRoute(*fields)
    for fields in product(("v1", "v1beta1"), ("grpc", "grpc_asyncio", "rest", "rest_asyncio"))
]
ANTHROPIC_ROUTES = _build_anthropic_routes(["messages"], ["plain"])
# One route for each Claude client, and then each way to call each client.
ROUTES = [*ANTHROPIC_ROUTES, *BOTO_ROUTES, *AIPLATFORM_ROUTES]
ALL_CALL_ROUTES = [
    *_build_anthropic_routes(["messages", "beta"], ["plain", "raw", "streaming"]),
    *BOTO_ROUTES,
    *AIPLATFORM_ROUTES,
]
# Every client, and every way to call one, without their full product. tests/compat runs that.
SAMPLED_CALL_ROUTES = [
    *_build_anthropic_routes(["messages", "beta"], ["plain", "raw", "streaming"])[::5],
    *BOTO_ROUTES,
    *AIPLATFORM_ROUTES,
]


def parametrize_routes(routes):
    return pytest.mark.parametrize("route", routes, ids=str)
