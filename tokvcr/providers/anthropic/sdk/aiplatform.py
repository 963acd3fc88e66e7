"""Patches `PredictionServiceClient.raw_predict`, which is above both the gRPC and the REST transport."""

import sys
from types import ModuleType
from typing import Any, Self

from tokvcr.core import registry
from tokvcr.core.calls import ClientConfig, RecordedResponse
from tokvcr.core.request import Body, CountRequest, CountResponse, normalize_betas
from tokvcr.integrations.aiplatform_calls import AiplatformCall, patch_generation
from tokvcr.patching import aiplatform
from tokvcr.patching.capture import normalize_headers
from tokvcr.providers.anthropic import wire
from tokvcr.providers.anthropic.backends import vertex
from tokvcr.providers.anthropic.sdk import aiplatform_generations, responses


def patch(module: ModuleType) -> None:
    _RawPredictCall.patch_service(module, "PredictionService")
    patch_generation(module, "raw_predict", aiplatform_generations.read_generation)


class _RawPredictCall(AiplatformCall):
    method_name = "raw_predict"
    flattened_fields = ("endpoint", "http_body")

    def is_count(self) -> bool:
        return str(self.get_argument("endpoint")).removesuffix(":rawPredict").endswith(vertex.COUNT_ENDPOINT)

    def parse_request(self) -> CountRequest:
        metadata = self.kwargs["metadata"]
        body = wire.parse_json_object(aiplatform.get_field(self.get_argument("http_body"), "data") or b"")
        return vertex.parse_body(
            "vertex", body, normalize_betas(normalize_headers(metadata).get("anthropic-beta"))
        )

    def get_client_config(self) -> ClientConfig:
        endpoint = self.get_argument("endpoint")
        project, region = vertex.parse_location(endpoint)
        return ClientConfig(
            self.client, endpoint, region=region, project=project, call_headers=dict(self.kwargs["metadata"])
        )

    def copy_with_body(self, body: Body) -> Self:
        http_body = self.get_argument("http_body")
        content = registry.get_backend("vertex").replace_body(aiplatform.get_field(http_body, "data"), body)
        message = {
            "endpoint": self.get_argument("endpoint"),
            "http_body": {
                "content_type": aiplatform.get_field(http_body, "content_type") or "",
                "data": content,
            },
        }
        return self.copy_with_message(message)

    def parse_response(self, outcome: Any) -> CountResponse | None:
        return responses.decode_aiplatform_result(self.client, outcome)

    def build_reply(self, fixture: RecordedResponse) -> Any:
        if error := fixture.error:
            raise aiplatform.build_error(self.client, error)
        content = wire.encode_response(fixture)[2]
        return sys.modules["google.api.httpbody_pb2"].HttpBody(content_type="application/json", data=content)
