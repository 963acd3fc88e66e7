from types import SimpleNamespace

import pytest

from tokvcr.engine.concurrency import RateLimiter


@pytest.mark.parametrize("workers", [1, 3, 8])
def test_requests_per_minute_stay_just_under_the_lowest_tier_limit(monkeypatch, workers):
    delays = []

    def create_timer(seconds, release):
        delays.append(seconds)
        return SimpleNamespace(start=release)

    monkeypatch.setenv("PYTEST_XDIST_WORKER_COUNT", str(workers))
    monkeypatch.setattr("threading.Timer", create_timer)
    limiter, started = RateLimiter(), 0
    while round(sum(delays), 6) < 60 and started <= 5_000:
        limiter.wait("direct")
        started += 1

    assert 4_900 < started * workers <= 5_000
