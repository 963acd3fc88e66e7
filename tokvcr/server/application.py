"""The ASGI application: checks the sender, then answers, forwards or refuses each request."""

import re
from typing import Any

from tokvcr.core.protocols import Headers
from tokvcr.core.registry import get_backend
from tokvcr.engine.session import Session
from tokvcr.errors import FixtureMiss, RequestError, TokvcrError
from tokvcr.manifests import DEFAULT_BACKEND
from tokvcr.patching.capture import normalize_headers
from tokvcr.redaction.secrets import redact_output
from tokvcr.server.counting import CountResolver, decode_count
from tokvcr.server.forwarding import Forwarder
from tokvcr.server.messages import (
    ClientDisconnected,
    HttpError,
    Receive,
    Response,
    Send,
    decompress_body,
    encode_error,
    read_body,
    send_response,
)
from tokvcr.server.routing import Route, match_route
from tokvcr.text.display import sanitize_text

# No SDK retries these, and tokvcr never stores them as a service's error. On a 404, some clients
# conclude that there is no count endpoint, and fall back to generation.
_MISS_STATUS = 422
_FAILURE_STATUS = 424
_LOOPBACK_HOST_PATTERN = re.compile(r"(?:127\.0\.0\.1|localhost)(?::\d+)?", re.IGNORECASE)


class Application:
    def __init__(self, session: Session, forwarder: Forwarder | None) -> None:
        self._session, self._forwarder = session, forwarder
        self._resolver = CountResolver(session)

    async def __call__(self, scope: dict[str, Any], receive: Receive, send: Send) -> None:
        method, headers = scope["method"], normalize_headers(scope["headers"])
        # `raw_path` excludes the authority of an absolute-form target.
        target = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
        route = match_route(method, target.decode("latin-1"), headers)
        try:
            _check_sender(headers)
            if route.is_count:
                await send_response(send, await self._answer_count(route, headers, receive))
            elif self._forwarder and self._forwarder.accepts_backend(route.backend):
                await self._forwarder.forward_request(method, route.target, headers, receive, send)
            else:
                raise self._refuse_request(method, route)
        except HttpError as error:
            backend = route.backend or get_backend(DEFAULT_BACKEND)
            await send_response(send, encode_error(backend, error.status, str(error)))
        except ClientDisconnected:
            pass

    def report_http2_client(self) -> None:
        """Fail the current test, since the client may have caught the error of an unanswered count."""
        message = (
            "A client connected with HTTP/2, and the replay server supports only HTTP/1.1. For AWS's "
            "JavaScript SDK, pass `requestHandler: new NodeHttpHandler()` from @smithy/node-http-handler."
        )
        self._session.record_failure(self._session.scope, "failure", message)

    def close(self) -> None:
        self._resolver.close()
        if self._forwarder:
            self._forwarder.close()

    async def _answer_count(self, route: Route, headers: Headers, receive: Receive) -> Response:
        assert route.backend
        try:
            content = decompress_body(await read_body(receive, headers), headers)
            request = decode_count(route.backend, route.url, headers, content)
            return route.backend.encode_response(await self._resolver.resolve_count(request))
        except ClientDisconnected:
            raise
        except FixtureMiss as miss:
            raise HttpError(_MISS_STATUS, str(miss)) from None
        except HttpError as error:
            raise self._record_failure(error.status, str(error)) from None
        except TokvcrError as error:
            status = 400 if isinstance(error, RequestError) else _FAILURE_STATUS
            raise HttpError(status, str(error)) from None
        except Exception as error:
            # A 500 would be retried, and would not fail the run.
            message = f"Cannot answer POST {route.path}: {type(error).__name__}: {error}"
            raise self._record_failure(_FAILURE_STATUS, redact_output(message)) from None

    def _refuse_request(self, method: str, route: Route) -> HttpError:
        reason = (
            "the upstream is another provider's host"
            if self._forwarder
            else "the replay server answers only count requests"
        )
        message = redact_output(
            f"{method} {route.path} was refused, because {reason}. Mock the request, or name an upstream "
            "that serves it, with --upstream URL or tokens.serve(upstream=URL)."
        )
        if route.is_generation:
            return self._record_failure(_MISS_STATUS, f"The generation request {message}")
        return HttpError(404, message)

    def _record_failure(self, status: int, message: str) -> HttpError:
        """Fail the current test, and return the error to answer with."""
        self._session.record_failure(self._session.scope, "failure", message := sanitize_text(message))
        return HttpError(status, message)


def _check_sender(headers: Headers) -> None:
    """A web page can reach loopback, directly or by DNS rebinding, and must not use the credentials."""
    if "origin" in headers:
        raise HttpError(403, f"Origin {headers['origin']!r} was refused: browsers may not use this server.")
    if not _LOOPBACK_HOST_PATTERN.fullmatch(host := headers.get("host", "")):
        raise HttpError(403, f"Host {host!r} was refused. Use 127.0.0.1 or localhost.")
