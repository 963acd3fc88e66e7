"""What tracking does inside the application's call."""

import asyncio
import os
import sys
from types import ModuleType
from unittest import mock

import pytest

from tests.support.builders import MODEL, build_body
from tokvcr.bootstrap.sessions import create_child_session, create_session
from tokvcr.config.settings import Settings
from tokvcr.core.calls import ClientConfig
from tokvcr.core.request import CountRequest
from tokvcr.engine.context import Role, RunOptions, Scope
from tokvcr.engine.events import decode_event
from tokvcr.engine.tracking import INVALID_REQUEST_REASON
from tokvcr.plugin.stdlib_mocks import has_stdlib_mocks


@pytest.fixture
def session(tmp_path):
    settings = Settings(tmp_path, tmp_path / "fixtures", track=True)
    session = create_session(settings, RunOptions(Role.PYTEST), scope=Scope("test_it.py::test_it"))
    yield session
    session.close()


def report_body(session, body):
    session.handler.report_generation(CountRequest("direct", MODEL, body), ClientConfig(), 10)


def test_a_body_that_is_not_json_is_untracked_and_fails_nothing(session):
    report_body(session, build_body(object()))
    scope = session.scope
    assert (scope.tracked, scope.untracked, scope.problems) == ([], {INVALID_REQUEST_REASON: 1}, [])


def test_a_request_in_an_event_loop_is_tracked_under_blockbuster(session, monkeypatch):
    directory = os.getcwd()

    def get_directory_outside_loop():
        assert asyncio._get_running_loop() is None
        return directory

    async def send_request():
        report_body(session, build_body())
        assert asyncio.get_running_loop()

    monkeypatch.setitem(sys.modules, "blockbuster", ModuleType("blockbuster"))
    monkeypatch.setattr(os, "getcwd", get_directory_outside_loop)
    asyncio.run(send_request())
    assert [tracked.request.load().body for tracked in session.scope.tracked] == [build_body()]


def test_the_event_of_a_child_process_has_no_credentials(session):
    session.is_child = True
    request = CountRequest("direct", MODEL, build_body(), headers=(("workspace", "secret"),))
    config = ClientConfig(url="http://user:secret@localhost", headers={"x-api-key": "secret"}, region="eu")
    session.handler.report_generation(request, config, 10)
    session.is_child = False
    [payload] = session.event_queue.drain()
    assert b"secret" not in payload
    assert decode_event(payload).location == ("eu", None, None, None)


@pytest.mark.parametrize(
    ("role", "marker_value", "expected"),
    [
        (Role.PYTEST, None, True),
        (Role.PYTEST, False, False),
        (Role.API, None, False),
        (Role.CLI, None, False),
    ],
)
def test_the_setting_applies_only_to_pytest_tests(session, role, marker_value, expected):
    session.options, session.scope.track = RunOptions(role), marker_value
    assert (session.handler.is_watching, session.handler.has_watchers) == (expected, False)


@pytest.mark.parametrize(("setting", "marker_value"), [(True, None), (False, True)])
def test_a_spawned_process_reports_to_the_current_test(session, setting, marker_value):
    session.settings, session.scope.track = session.settings._replace(track=setting), marker_value
    child = create_child_session(session.describe_run())
    report_body(child, build_body())
    child.handler.report_untracked("a reason")
    session.drain_child_events()
    assert [tracked.request.load().body for tracked in session.scope.tracked] == [build_body()]
    assert session.scope.untracked == {"a reason": 1}

    session.scope = Scope("test_it.py::test_excluded")
    session.scope.track = False
    report_body(child, build_body())
    session.drain_child_events()
    assert session.scope.tracked == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, True),
        ({"autospec": True}, True),
        ({"new": lambda path: True}, True),
        ({"new": pytest.importorskip}, False),
    ],
    ids=["mock", "autospec", "test function", "installed package"],
)
def test_stdlib_mocks_are_detected(arguments, expected):
    assert not has_stdlib_mocks()
    with mock.patch("os.path.expandvars", **arguments):
        assert has_stdlib_mocks() is expected
