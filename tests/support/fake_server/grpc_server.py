"""Vertex AI over gRPC, without TLS. RawPredict does not need aiplatform's slow import."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module

import grpc
from google.api.httpbody_pb2 import HttpBody
from google.protobuf.empty_pb2 import Empty
from google.protobuf.json_format import MessageToDict, Parse
from google.protobuf.unknown_fields import UnknownFieldSet

from tests.support.fake_server.exchange import Reply, Request
from tests.support.fake_server.vertex import STATUS_NAMES

_ENDPOINT_FIELD, _HTTP_BODY_FIELD = 1, 2


class GrpcServer:
    def __init__(self, respond: Callable[[Request], Reply]) -> None:
        self._respond = respond
        self._server = grpc.server(ThreadPoolExecutor(32), options=[("grpc.max_receive_message_length", -1)])
        for version in ("v1", "v1beta1"):
            methods = {"RawPredict": grpc.unary_unary_rpc_method_handler(partial(self._raw_predict, version))}
            count = {"CountTokens": grpc.unary_unary_rpc_method_handler(partial(self._count_tokens, version))}
            generate = partial(self._call_gemini, version, "GenerateContent", "model")
            methods["GenerateContent"] = grpc.unary_unary_rpc_method_handler(generate)
            methods["StreamGenerateContent"] = grpc.unary_stream_rpc_method_handler(
                partial(_stream_reply, generate)
            )
            if version == "v1":
                self._add_service(version, "LlmUtilityService", count)
            self._add_service(version, "PredictionService", methods if version == "v1" else methods | count)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def stop(self) -> None:
        self._server.stop(grace=None).wait()

    def _add_service(self, version: str, name: str, methods: dict[str, grpc.RpcMethodHandler]) -> None:
        service = f"google.cloud.aiplatform.{version}.{name}"
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])

    def _count_tokens(self, version: str, message: bytes, context: grpc.ServicerContext) -> bytes:
        return self._call_gemini(version, "CountTokens", "endpoint", message, context)

    def _call_gemini(
        self, version: str, method: str, resource_field: str, message: bytes, context: grpc.ServicerContext
    ) -> bytes:
        types = import_module(f"google.cloud.aiplatform_{version}.types")
        body = MessageToDict(getattr(types, f"{method}Request").pb().FromString(message))
        path = f"/{version}/{body.pop(resource_field, '')}:{method[0].lower()}{method[1:]}"
        content = self._send(path, json.dumps(body).encode(), context)
        return Parse(content, getattr(types, f"{method}Response").pb()()).SerializeToString()

    def _raw_predict(self, version: str, message: bytes, context: grpc.ServicerContext) -> bytes:
        fields = {field.field_number: field.data for field in UnknownFieldSet(Empty.FromString(message))}
        path = f"/{version}/{fields.get(_ENDPOINT_FIELD, b'').decode()}:rawPredict"
        content = HttpBody.FromString(fields.get(_HTTP_BODY_FIELD, b"")).data
        data = self._send(path, content, context)
        return HttpBody(content_type="application/json", data=data).SerializeToString()

    def _send(self, path: str, content: bytes, context: grpc.ServicerContext) -> bytes:
        reply = self._respond(
            Request("POST", path, dict(context.invocation_metadata()), content, over_grpc=True)
        )
        if reply.status != 200:
            context.abort(grpc.StatusCode[STATUS_NAMES.get(reply.status, "INTERNAL")], _get_error_text(reply))
        return reply.content


def _stream_reply(
    generate: Callable[..., bytes], message: bytes, context: grpc.ServicerContext
) -> Iterator[bytes]:
    yield generate(message, context)


def _get_error_text(reply: Reply) -> str:
    match reply.body:
        case {"error": {"message": message}}:
            return message
        case _:
            return reply.content.decode()
