"""Sends the requests that tokvcr makes itself, through one sender for each provider."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

from tokvcr.core.calls import ClientConfig
from tokvcr.core.protocols import Provider, Sender
from tokvcr.core.registry import get_provider
from tokvcr.core.request import CountRequest, CountResponse
from tokvcr.engine.concurrency import THREAD_COUNT, RateLimiter


class SenderPool:
    def __init__(self, restore_environment: Callable[[], AbstractContextManager[None]]) -> None:
        self._restore_environment = restore_environment
        self.reset()

    def reset(self) -> None:
        """Drop the senders without closing them: after a fork, their connections belong to the parent."""
        self._senders: dict[Provider, Sender] = {}
        self._rate_limiter, self._lock = RateLimiter(), threading.Lock()

    def send(self, request: CountRequest, config: ClientConfig) -> CountResponse:
        provider = get_provider(request.backend)
        with self._lock:
            if provider not in self._senders:
                self._senders[provider] = provider.create_sender(self._restore_environment, THREAD_COUNT)
        self._rate_limiter.wait(request.backend)
        return self._senders[provider].send(request, config)

    def close(self) -> None:
        for sender in self._senders.values():
            sender.close()
