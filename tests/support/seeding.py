"""Writes fixtures with chosen counts, without a server."""

from tokvcr.engine.recorder import Recorder


class SeedingRecorder(Recorder):
    def __init__(self, settings, **options):
        super().__init__(settings, recorded_by="test", **options)

    def add(self, request, response):
        lookup = self.find(request)
        if lookup.fixture is None:
            self.record(lookup, response, store_error=True)
        return lookup
