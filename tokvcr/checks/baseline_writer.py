"""Reviews a run's baseline changes against its orphans, and saves those that pass."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from tokvcr.checks.moves import find_storable_moves, resolve_orphans, review_changes
from tokvcr.checks.node_ids import get_file
from tokvcr.core.results import RunCoverage
from tokvcr.engine.run_results import RunResults
from tokvcr.errors import StoreError
from tokvcr.storage.baseline_store import BaselineStore
from tokvcr.storage.records import Baseline, Identity


class BaselineWriter:
    def __init__(self, store: BaselineStore, results: RunResults) -> None:
        self._store, self._results = store, results
        self._moves: dict[Identity, Baseline] = {}
        self._resolved_orphans: list[Baseline] = []

    def discard_incomplete_files(self, coverage: RunCoverage) -> None:
        """Discard the updates of modules that raised at import."""
        updates = self._results.updates
        for identity in [identity for identity in updates if get_file(identity[0]) in coverage.incomplete]:
            del updates[identity]

    def review_updates(
        self,
        stored: Mapping[Identity, Baseline],
        orphans: list[Baseline],
        coverage: RunCoverage,
        *,
        is_accepting: bool,
    ) -> tuple[list[str], dict[Identity, list[Baseline]]]:
        """Discard the rejected updates. Return the deferred failures that apply, and the conflicts."""
        results = self._results
        failures, conflicts = [], {}
        review = review_changes(stored, results.changed, orphans)
        for identity, deferred_failure in sorted(results.unreviewed.items()):
            if deferred_failure and identity not in review.moves:
                failures.append(f"{results.changed[identity].label}: {deferred_failure}")
            elif identity in review.conflicts:
                conflicts[identity] = review.conflicts[identity]
            else:
                continue
            results.baselines[identity].failed = True
            self._discard_updates([identity])
        # After a rejection, the next run must find the same displaced baselines.
        if not (failures or conflicts):
            self._moves = find_storable_moves(review.moves, stored, coverage)
            if is_accepting:
                self._resolved_orphans = resolve_orphans(orphans, results.updates, coverage)
        self._discard_updates((review.moves.keys() & results.unreviewed.keys()) - self._moves.keys())
        return failures, conflicts

    def save_updates(self) -> None:
        updates = self._results.updates
        # The source of a move can have no other rename candidate.
        sources = [
            replace(self._moves[identity], heirs=[]) for identity in updates if identity in self._moves
        ]
        baselines = {old.identity: old for old in (*self._resolved_orphans, *sources)} | updates
        try:
            self._store.save(list(baselines.values()))
        except StoreError:
            for row in self._results.baselines.values():
                row.saved = False
            raise

    def _discard_updates(self, identities: Collection[Identity]) -> None:
        for identity in identities:
            self._results.baselines[identity].saved = False
            self._results.updates.pop(identity, None)
