"""`tokvcr.simulate_cache`."""

from collections.abc import Iterable

from tokvcr.api.count import Count
from tokvcr.checks.cache_simulator import CacheResult, CacheSimulator


def simulate_cache(counts: Iterable[Count]) -> list[CacheResult]:
    """Predict `read_tokens`, `write_tokens` and `uncached_tokens` for each count, from a cold cache."""
    if not isinstance(counts, Iterable):
        raise TypeError(f"counts must be a list of Count objects, not {counts!r}.")
    simulator, results = CacheSimulator(), []
    for index, count in enumerate(counts):
        if not isinstance(count, Count):
            raise TypeError(f"counts[{index}] must be a Count, not {type(count).__name__}.")
        results.append(
            simulator.simulate_request(count._entry.measurement, count._session.effective_settings)
        )
    return results
