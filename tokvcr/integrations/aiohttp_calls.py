"""The adapter for aiohttp. Its connector returns an in-memory connection that contains the response."""

import asyncio
import copy
import sys
from typing import Any

from tokvcr import state
from tokvcr.core import registry
from tokvcr.integrations.connection_calls import (
    ConnectionCall,
    WireResponse,
    route_request,
)
from tokvcr.patching import compat
from tokvcr.patching.capture import WireRequest, get_capture, normalize_headers
from tokvcr.patching.wrappers import get_required


async def connect_async(
    module: Any, original: Any, connector: Any, req: Any, traces: Any, timeout: Any
) -> Any:
    url, headers = str(req.url), normalize_headers(req.headers.items())
    if not get_capture() and not (state.get_handler() and registry.match_request(url, headers)):
        return await original(connector, req, traces, timeout)
    # `as_bytes` caches a streamed body, which can therefore still be sent.
    content = await get_required("aiohttp", req.body, "as_bytes")() if req.body else b""
    message = WireRequest(url, headers, content)
    if not (route := route_request(req.method, message)):
        return await original(connector, req, traces, timeout)

    async def transmit(sent: WireRequest) -> WireResponse:
        outgoing = copy.copy(req)
        outgoing.headers, outgoing.chunked = type(req.headers)(sent.headers), None
        outgoing.headers.pop("content-encoding", None)
        outgoing.compress = None
        compat.set_aiohttp_content(outgoing, sent.content)
        connection = await original(connector, outgoing, traces, timeout)
        try:
            connection.protocol.set_response_params(read_until_eof=True, read_timeout=timeout.sock_read)
            async with await outgoing.send(connection) as reply:
                await reply.start(connection)
                return WireResponse(
                    reply.status, normalize_headers(reply.headers.items()), await reply.read()
                )
        finally:
            connection.close()

    response = await route.handler.handle_count_async(ConnectionCall(route.backend, message, transmit))
    loop = asyncio.get_running_loop()
    protocol = sys.modules["aiohttp.client_proto"].ResponseHandler(loop)
    protocol.connection_made(_DiscardingTransport())
    # Keeps the connection out of the connector's pool.
    protocol.force_close()
    protocol.data_received(response.serialize())
    return module.Connection(connector, req.connection_key, protocol, loop)


class _DiscardingTransport(asyncio.Transport):
    def write(self, data: Any) -> None:
        pass

    def is_closing(self) -> bool:
        return False

    def close(self) -> None:
        pass

    abort = pause_reading = resume_reading = close
