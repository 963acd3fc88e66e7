"""Implements `checks.protocols.PartCounter` with a session's fixtures."""

from typing import NamedTuple

from tokvcr.core.request import BatchCounter, CountRequest
from tokvcr.engine import breakdown
from tokvcr.engine.context import Scope
from tokvcr.engine.measurement import Measurement
from tokvcr.engine.session import Session


class SessionPartCounter(NamedTuple):
    session: Session
    # Receives the misses. Defaults to the session's current scope.
    scope: Scope | None = None

    def find_recorded_breakdown(
        self, measurement: Measurement, request: CountRequest, total: int
    ) -> dict[str, int] | None:
        return breakdown.find_recorded_breakdown(self.session, measurement, request, total)

    def estimate_breakdown(self, measurement: Measurement) -> dict[str, int]:
        return breakdown.estimate_breakdown(self.session, measurement)

    def get_estimate_method(self, measurement: Measurement) -> str:
        return breakdown.get_estimate_method(self.session, measurement)

    def create_batch_counter(self, measurement: Measurement) -> BatchCounter:
        return breakdown.create_part_counter(self.session, measurement, self.scope)
