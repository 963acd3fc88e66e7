"""Refuses every connection and DNS lookup that is not to loopback, before a packet leaves.

Each refusal is also appended to the file that NETWORK_GUARD_LOG names, as SDKs catch and retry errors.
This directory is on the PYTHONPATH of inner runs, so it imports nothing from the rest of the suite.
"""

import ipaddress
import os
import socket
from collections.abc import Callable
from typing import Any

LOG_VARIABLE = "NETWORK_GUARD_LOG"


class NetworkRefused(RuntimeError):
    pass


def is_loopback(host: str | bytes | None) -> bool:
    name = os.fsdecode(host or "localhost")
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def install(patch: Callable[[Any, str, Any], None] = setattr) -> None:
    for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr", "getnameinfo"):
        patch(socket, name, _guard_lookup(getattr(socket, name)))
    for name in ("connect", "connect_ex", "sendto"):
        patch(socket.socket, name, _guard_method(getattr(socket.socket, name)))


def _guard_lookup(lookup: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(host: Any, *args: Any, **kwargs: Any) -> Any:
        _check_host(host[0] if isinstance(host, tuple) else host)
        return lookup(host, *args, **kwargs)

    return guarded


def _guard_method(method: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(self: socket.socket, *args: Any) -> Any:
        if self.family in (socket.AF_INET, socket.AF_INET6):
            _check_host(args[-1][0])
        return method(self, *args)

    return guarded


def _check_host(host: str | bytes | None) -> None:
    if is_loopback(host):
        return
    if log := os.environ.get(LOG_VARIABLE):
        with open(log, "a", encoding="utf-8") as file:
            print(host, file=file)
    raise NetworkRefused(f"Tests may reach only loopback, not {host!r}.")
