"""What a check needs from the engine."""

from typing import Protocol

from tokvcr.core.request import BatchCounter, CountRequest
from tokvcr.engine.measurement import Measurement


class PartCounter(Protocol):
    """Counts the parts of a measured request. See the functions of `engine.breakdown`."""

    def find_recorded_breakdown(
        self, measurement: Measurement, request: CountRequest, total: int
    ) -> dict[str, int] | None: ...

    def estimate_breakdown(self, measurement: Measurement) -> dict[str, int]: ...

    def get_estimate_method(self, measurement: Measurement) -> str: ...

    def create_batch_counter(self, measurement: Measurement) -> BatchCounter: ...
