"""Separates the counts of a class, module or session fixture from those of the test that requests it."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from tokvcr.plugin.marker import resolve_marker
from tokvcr.plugin.projects import Projects


class SharedFixture:
    """`enter` and `leave` surround its setup, and again its teardown."""

    def __init__(
        self,
        projects: Projects,
        fixturedef: pytest.FixtureDef[Any],
        request: pytest.FixtureRequest,
        file: Path | None,
    ) -> None:
        """`file` identifies the fixture's project. If it is `None`, that is the current project."""
        node = request.node
        self._projects, self._file, self._marker = projects, file, resolve_marker(node)
        self._owner = (
            "" if isinstance(node, pytest.Directory | pytest.Session) else projects.get_test_id(node)
        )
        self._name = node.nodeid, fixturedef.baseid, fixturedef.argname, getattr(request, "param_index", 0)
        self._phases = iter(("setup", "teardown"))

    def enter(self) -> None:
        projects = self._projects
        self._previous = projects.current
        scope = self._scope = self._previous.session.scope
        collection = projects.find_collection(self._file) if self._file else self._previous
        session = self._session = collection.session
        # A miss still fails the running test, whichever project that is in.
        self._saved_scope = session.replace_scope(scope)
        projects.activate(collection)
        self._key_attribution = ExitStack()
        self._key_attribution.enter_context(session.attribute_keys(self._owner))
        scope.shared_fixture_depth += 1
        self._first_index, self._test_flags = len(session.session_scope.counts), (scope.enabled, scope.errors)
        # It follows the marker of its own class or module, not that of the test.
        self._set_flags(self._marker.enabled, self._marker.errors)

    def leave(self) -> None:
        session, phase = self._session, next(self._phases)
        self._key_attribution.close()
        self._scope.shared_fixture_depth -= 1
        self._set_flags(*self._test_flags)
        session.replace_scope(self._saved_scope)
        self._projects.activate(self._previous)
        if counts := session.session_scope.counts[self._first_index :]:
            del session.session_scope.counts[self._first_index :]
            session.add_counts_to_report("", counts, fixture=repr((*self._name, phase)))

    def _set_flags(self, enabled: bool, errors: bool) -> None:
        scope = self._scope
        if (scope.enabled, scope.errors) != (enabled, errors):
            scope.enabled, scope.errors = enabled, errors
            self._session.export_run_environment()
