"""Concurrent recording within the count endpoint's rate limit."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence

from tokvcr.filesystem import use_real_filesystem

THREAD_COUNT = 32
# The lowest tier allows 5,000 counts a minute, and the SDK retries a 429 where the limit is lower.
_REQUESTS_PER_SECOND = 80
# The part of the per-minute limit that this rate leaves unused.
_BURST_SIZE = 5_000 - 60 * _REQUESTS_PER_SECOND


def map_concurrently[T, R](function: Callable[[T], R], items: Sequence[T], *, enabled: bool) -> Iterator[R]:
    """Yield results in the order of `items`. Runs serially unless `enabled`."""
    if not enabled or len(items) < 2:
        yield from map(function, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    # Paused once for all threads, so that none resumes it while another is sending.
    with use_real_filesystem(), ThreadPoolExecutor(THREAD_COUNT, "tokvcr") as pool:
        try:
            yield from pool.map(function, items)
        finally:
            pool.shutdown(cancel_futures=True)


class RateLimiter:
    """Limits the request rate without reading a clock, which tests may freeze."""

    def __init__(self) -> None:
        workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
        self._interval = workers / _REQUESTS_PER_SECOND
        self._burst = threading.Semaphore(_BURST_SIZE // workers)
        self._locks: dict[str, threading.Lock] = {}

    def wait(self, backend: str = "") -> None:
        """Block until `backend` may receive another request."""
        if self._burst.acquire(blocking=False):
            return
        lock = self._locks.setdefault(backend, threading.Lock())
        lock.acquire()
        timer = threading.Timer(self._interval, lock.release)
        timer.daemon = True
        timer.start()
