"""The ways of starting a child process that the end-to-end tests omit."""

import pytest

from tests.e2e.test_processes import ALL_LAUNCHERS, DEFAULT_LAUNCHERS, check_launchers, project  # noqa: F401

LAUNCHERS = [name for name in ALL_LAUNCHERS if name not in DEFAULT_LAUNCHERS]


@pytest.mark.parametrize("name", LAUNCHERS)
def test_child_misses_records_and_replays(project, service, name):  # noqa: F811
    check_launchers(project, service, [name])
