"""Routes for OpenAI's and Gemini's SDKs, and for plain HTTP and `tokens.count` on every provider.

Each imports its library on first use. Each needs its base URL variable, also for a replay.
"""

import asyncio
import inspect
import json
import os
from dataclasses import dataclass
from importlib import import_module
from itertools import product

from tests.integration.backends.routes import (
    AiplatformRoute,
    Route,
    format_vertex_location,
    get_project_and_region,
)
from tokvcr import state
from tokvcr.api.tokens import Tokens
from tokvcr.errors import RequestRefused


@dataclass(frozen=True)
class OpenAIRoute(Route):
    name: str = "OpenAI"
    is_async: bool = False
    wrapper: str = "plain"

    @property
    def backend(self):
        return "azure-openai" if self.name == "AzureOpenAI" else "openai"

    def __str__(self):
        return f"openai-{'Async' * self.is_async}{self.name}-{self.wrapper}"

    def count(self, service, *, messages, model=None, unknown=None):
        return self.call(model=model or self.model, input=messages, extra_body=unknown)

    def call(self, **request):
        client = getattr(import_module("openai"), "Async" * self.is_async + self.name)(max_retries=0)
        reply = (
            asyncio.run(self._call_async(client, request)) if self.is_async else self._call(client, request)
        )
        assert isinstance(reply, import_module("openai.types.responses").InputTokenCountResponse)
        return reply.input_tokens

    def _call(self, client, request):
        resource = client.responses.input_tokens
        with client:
            if self.wrapper == "plain":
                return resource.count(**request)
            if self.wrapper == "raw":
                return resource.with_raw_response.count(**request).parse()
            with resource.with_streaming_response.count(**request) as response:
                return response.parse()

    async def _call_async(self, client, request):
        resource = client.responses.input_tokens
        async with client:
            if self.wrapper == "plain":
                return await resource.count(**request)
            if self.wrapper == "raw":
                reply = (await resource.with_raw_response.count(**request)).parse()
                return await reply if inspect.isawaitable(reply) else reply
            async with resource.with_streaming_response.count(**request) as response:
                return await response.parse()

    @property
    def error_type(self):
        return import_module("openai").APIStatusError

    def get_status(self, error):
        return error.status_code


@dataclass(frozen=True)
class GenaiRoute(Route):
    backend: str = "gemini"
    is_async: bool = False

    def __str__(self):
        return f"genai-{self.backend}-{'async' if self.is_async else 'sync'}"

    def count(self, service, *, messages, model=None, unknown=None):
        config = {"http_options": {"extra_body": unknown}} if unknown else None
        return self.call(
            service, model=model or self.model, contents=self.encode_messages(messages), config=config
        )

    def call(self, service, **request):
        genai = import_module("google.genai")
        project, region = get_project_and_region(service)
        options = {"vertexai": True, "project": project, "location": region}
        with genai.Client(**options if self.backend == "vertex-gemini" else {}) as client:
            if self.is_async:
                reply = asyncio.run(self._call_async(client, request))
            else:
                reply = client.models.count_tokens(**request)
        assert isinstance(reply, genai.types.CountTokensResponse)
        return reply.total_tokens

    async def _call_async(self, client, request):
        async with client.aio as async_client:
            return await async_client.models.count_tokens(**request)

    @property
    def error_type(self):
        return import_module("google.genai.errors").APIError

    def get_status(self, error):
        return error.code


@dataclass(frozen=True)
class AiplatformCountRoute(AiplatformRoute):
    backend = "vertex-gemini"
    method_name = "count_tokens"

    def __str__(self):
        return f"aiplatform-count-{self.version}-{self.transport}"

    @property
    def service_name(self):
        return "LlmUtilityService" if self.version == "v1" else "PredictionService"

    @property
    def module(self):
        name = "llm_utility_service" if self.version == "v1" else "prediction_service"
        return import_module(f"google.cloud.aiplatform_{self.version}.services.{name}")

    def get_extra_variables(self, service):
        # Until the store has a Gemini fixture, a loopback port that no variable names is treated as a mock.
        return {"GOOGLE_GRPC_ENDPOINT": f"grpc://{service.grpc_address}"}

    def encode_response(self, reply):
        return reply

    def count(self, service, *, messages, model=None, unknown=None):
        name = f"{format_vertex_location(service)}/publishers/google/models/{model or self.model}"
        # A protobuf message cannot have unknown fields, so they become the text of a known one.
        extra_fields = unknown and {"system_instruction": {"parts": [{"text": json.dumps(unknown)}]}}
        request = {"endpoint": name, "model": name, **self.api.build_body(messages, extra_fields)}
        reply = self.call(service, {"request": request})
        assert type(reply).__name__ == "CountTokensResponse"
        return reply.total_tokens


@dataclass(frozen=True)
class HttpRoute(Route):
    backend: str = "direct"
    library: str = "httpx"

    def __str__(self):
        return f"http-{self.backend}-{self.library}"

    def count(self, service, *, messages, model=None, betas=(), unknown=None):
        response = self.post(service, model or self.model, self.api.build_body(messages, unknown), betas)
        if response.status_code != 200:
            raise HttpError(response.status_code, response.json()["error"]["message"])
        return response.json()[self.api.count_field]

    def post(self, service, model, body, betas=()):
        # The fake server's credentials, if `service` is set.
        account = service and service.account
        match self.backend:
            case "direct":
                url = f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages/count_tokens"
                headers = {"x-api-key": account and account.api_key, "anthropic-version": "2023-06-01"}
                headers["anthropic-beta"] = ",".join(betas)
            case "openai":
                url = f"{os.environ['OPENAI_BASE_URL']}/responses/input_tokens"
                headers = {"authorization": account and f"Bearer {account.openai_key}"}
            case "gemini":
                url = f"{os.environ['GOOGLE_GEMINI_BASE_URL']}/v1beta/models/{model}:countTokens"
                url, headers = url + (f"?key={account.gemini_key}" if account else ""), {}
            case _:
                path = f"{format_vertex_location(service)}/publishers/google/models/{model}:countTokens"
                url = f"{os.environ['GOOGLE_VERTEX_BASE_URL']}/v1/{path}"
                headers = {"authorization": account and f"Bearer {account.google_access_token}"}
        return import_module(self.library).post(
            url,
            headers={name: value for name, value in headers.items() if value},
            json=body if model in url else {"model": model, **body},
        )

    @property
    def error_type(self):
        return HttpError

    def get_status(self, error):
        return error.args[0]


class HttpError(Exception):
    """Its arguments are the response's status and error message."""


@dataclass(frozen=True)
class TokensRoute(Route):
    backend: str = "direct"
    error_type = RequestRefused

    def __str__(self):
        return f"tokens-{self.backend}"

    def count(self, service, *, messages, model=None, betas=(), unknown=None):
        # `tokens.count` rejects unknown arguments, so they become the text of a known one.
        request = self.api.build_body(messages, unknown and {self.api.system_field: json.dumps(unknown)})
        request |= {"betas": betas} if betas else {}
        tokens = Tokens(state.get_current_session())
        return tokens.count(backend=self.backend, model=model or self.model, **request)

    def get_status(self, error):
        return error.status


_BACKENDS = ("direct", "openai", "gemini", "vertex-gemini")
OPENAI_ROUTES = [
    *(OpenAIRoute(*fields) for fields in product(("OpenAI", "AzureOpenAI"), (False, True))),
    OpenAIRoute(wrapper="raw"),
]
OPENAI_WRAPPER_ROUTES = [
    OpenAIRoute("OpenAI", *fields) for fields in ((False, "streaming"), (True, "raw"), (True, "streaming"))
]
GENAI_ROUTES = [GenaiRoute(*fields) for fields in product(("gemini", "vertex-gemini"), (False, True))]
AIPLATFORM_COUNT_ROUTES = [
    AiplatformCountRoute(*fields)
    for fields in product(("v1", "v1beta1"), ("grpc", "grpc_asyncio", "rest", "rest_asyncio"))
]
HTTP_ROUTES = [HttpRoute(*fields) for fields in product(_BACKENDS, ("httpx", "requests"))]
TOKENS_ROUTES = [TokensRoute(backend) for backend in _BACKENDS]
