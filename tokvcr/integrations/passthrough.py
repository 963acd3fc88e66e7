"""Sends a count as it was written, if a cassette, a mock or a server of the test answers it."""

import ipaddress
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from tokvcr.core.calls import CallHandler, await_if_needed
from tokvcr.core.registry import get_provider, match_request
from tokvcr.integrations.active_cassettes import list_active_cassettes
from tokvcr.integrations.blocking_detection import allow_blocking_calls
from tokvcr.manifests import MANIFESTS
from tokvcr.patching.capture import Capture, DryRunStop, WireRequest, bypass_interception


class Passthrough(Capture):
    """Stops the call above the socket, unless a cassette may answer it or the test runs its server."""

    def __init__(self, backend: str, variables: Mapping[str, str], root_pid: int) -> None:
        """`variables` are the run's provider variables. The tests run in `root_pid` and its descendants."""
        super().__init__()
        self._variables, self._root_pid = variables, root_pid
        self.is_passthrough, self.uses_cassettes = True, _has_cassette_counts(backend)
        self.is_answered = self.uses_cassettes

    def add_request(self, request: WireRequest) -> None:
        if self.uses_cassettes:
            return
        with allow_blocking_calls():
            self.is_answered = self._is_test_server(request.url)
        if not self.is_answered:
            raise DryRunStop

    async def send(self, send: Callable[[], Any]) -> Any:
        """Return or raise the result of `send`. Ignore it unless `is_answered` is then true."""
        try:
            with bypass_interception(), self:
                reply = await await_if_needed(send())
        except DryRunStop:
            return None
        except Exception as error:
            # An error before the request, such as missing credentials, must not hide the miss.
            self.is_answered |= self.has_http_request or getattr(error, "response", None) is not None
            if self.is_answered:
                raise
            return None
        self.is_answered = True
        return reply

    def _is_test_server(self, url: str) -> bool:
        address = urlsplit(url)
        if not _is_loopback(address.hostname) or _is_base_url(url, self._variables):
            return False
        return _is_listening(self._root_pid, address.port)


def is_intercepted(handler: CallHandler, url: str) -> bool:
    """Return whether a cassette must forward a request for `url` to tokvcr."""
    if (backend := match_request(url, {})) is None:
        return False
    if handler.is_adopted(backend.name) or not _has_cassette_counts(backend.name):
        return True
    handler.report_skipped(backend.name)
    return False


def _has_cassette_counts(backend: str) -> bool:
    """Return whether an active cassette has a count call to the provider of `backend`."""
    provider = get_provider(backend)
    return any(
        (match := match_request(interaction.url, interaction.headers))
        and get_provider(match.name) is provider
        for cassette in list_active_cassettes()
        for interaction in cassette.iter_counts()
    )


def is_third_party_host(url: str, backend: str, variables: Mapping[str, str]) -> bool:
    """For a custom endpoint: whether it is neither on loopback nor the base URL that `backend` records on."""
    names = [
        name
        for manifest in MANIFESTS
        for name, path in manifest.server_variables.base_urls.items()
        if path.partition("/")[0] == backend
    ]
    if names:
        variables = {name: variables.get(name, "") for name in names}
    return not (_is_loopback(urlsplit(url).hostname) or _is_base_url(url, variables))


def _is_base_url(url: str, variables: Mapping[str, str]) -> bool:
    authority = urlsplit(url).netloc
    return any(
        name.endswith(("_URL", "_ENDPOINT")) and value.partition("//")[2].partition("/")[0] == authority
        for name, value in variables.items()
    )


def _is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"


def _is_listening(root_pid: int, port: int | None) -> bool:
    import psutil

    root = psutil.Process(root_pid)
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.Error):
            sockets = process.net_connections("tcp")
            if any(socket.status == psutil.CONN_LISTEN and socket.laddr.port == port for socket in sockets):
                return True
    return False
