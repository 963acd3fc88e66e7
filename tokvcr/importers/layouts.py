"""Extracts the HTTP calls from a parsed cassette, in any supported recorder's layout."""

import base64
import json
from typing import Any, NamedTuple

from tokvcr.integrations.cassette_files import decompress_brotli, decompress_content
from tokvcr.manifests import GRPC_MARKERS

RECORDER_NAMES = "vcrpy, cassetter, go-vcr, Ruby's VCR or LangChain, or a HAR file"


class HttpMessage(NamedTuple):
    """A stored request or response. Accessors raise `ValueError` for a missing or invalid field."""

    fields: dict[str, Any]

    @property
    def url(self) -> str:
        return _to_text(self.fields.get("uri") or self.fields.get("url") or "")

    @property
    def method(self) -> str:
        return _to_text(self.fields.get("method") or "POST").upper()

    @property
    def status(self) -> int:
        match self.fields:
            case {"code": code} | {"status_code": code} | {"status": {"code": code}} | {"status": code} if (
                isinstance(code, int | str) and (digits := str(code)[:3]).isdecimal()
            ):
                return int(digits)
        raise ValueError("it has no status.")

    @property
    def headers(self) -> dict[str, str]:
        headers = self.fields.get("headers")
        if isinstance(headers, list):
            # HAR has an entry for each value.
            entries, headers = headers, {}
            for entry in entries:
                if isinstance(entry, dict):
                    headers.setdefault(_to_text(entry.get("name")).lower(), []).append(entry.get("value"))
        if not isinstance(headers, dict):
            return {}
        return {_to_text(name).lower(): _to_text(value) for name, value in headers.items()}

    @property
    def parsed_body(self) -> Any:
        """The body, if the recorder stored it as data and not as text."""
        match self.fields:
            case {"parsed_body": data} | {"body": {"type": "json", "content": data}}:
                return data
        return None

    def read_body(self, max_bytes: int) -> bytes:
        if self.parsed_body is not None:
            return json.dumps(self.parsed_body, default=_reject_non_json_value).encode()
        match self.fields:
            case {"body": {"type": "binary", "content": str(digits)}}:
                body: Any = bytes.fromhex(digits)
            case {"body_type": "binary", "body_content": str(digits)}:
                body = bytes.fromhex(digits)
            case {"body": {"base64_string": str(encoded)}}:
                body = base64.b64decode(encoded)
            case {"content": {"text": str(encoded), "encoding": "base64"}}:
                # Polly.js stores a JSON array of chunks.
                body = list(map(base64.b64decode, json.loads(encoded) if encoded[:1] == "[" else [encoded]))
            case {"content": {"text": body}} | {"postData": {"text": body}}:
                pass
            # `state` is a pickled `BytesIO`, and `args` a pickled iterator.
            case {"body": {"string": body} | {"content": body} | {"state": [body, *_]} | {"args": [body]}}:
                pass
            # vcrpy kept httpx's replies under `content` before version 6.
            case _:
                body = next(filter(None, map(self.fields.get, ("body", "body_content", "content"))), None)
        chunks = body if isinstance(body, list) else [body]
        if not any(chunks) or not all(isinstance(chunk, str | bytes) for chunk in chunks):
            raise ValueError("it has no body.")
        content = b"".join(chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks)
        if self.headers.get("content-encoding") == "br":
            return decompress_brotli(content, max_bytes)
        return decompress_content(content, max_bytes)


def read_http_calls(cassette: Any) -> list[tuple[HttpMessage, HttpMessage]] | None:
    """Return the (request, response) pairs, or `None` if `cassette` has no known layout."""
    match cassette:
        case {"interactions": list(calls)} | {"http_interactions": list(calls)}:
            pass
        case {"log": {"entries": list(calls)}}:
            pass
        case {"requests": list(requests), "responses": list(responses)}:
            if len(requests) != len(responses):
                raise ValueError(
                    f"`requests` has length {len(requests)}, but `responses` has {len(responses)}."
                )
            return list(zip(map(_create_message, requests), map(_create_message, responses), strict=True))
        case {"grpc_interactions": list()}:
            return []
        case _:
            return None
    return [(_get_message(call, "request"), _get_message(call, "response")) for call in calls]


def has_grpc_counts(cassette: Any) -> bool:
    """Return whether `cassette` has a gRPC count call, which cassetter stores as protobuf."""
    match cassette:
        case {"grpc_interactions": list(calls)}:
            methods = (_to_text(_get_message(call, "request").fields.get("method")) for call in calls)
            return any(method.endswith(GRPC_MARKERS) for method in methods)
    return False


def _get_message(call: Any, field: str) -> HttpMessage:
    return _create_message(call.get(field) if isinstance(call, dict) else None)


def _create_message(fields: Any) -> HttpMessage:
    return HttpMessage(fields if isinstance(fields, dict) else {})


def _to_text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(_to_text(item) for item in value if not isinstance(item, list))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value) if isinstance(value, str | int) else ""


def _reject_non_json_value(value: object) -> None:
    raise ValueError(f"it contains a {type(value).__name__} value, which is not a JSON type.")
