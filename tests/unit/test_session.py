"""Sessions by role, and the events that a child session sends to its parent."""

import pytest

from tokvcr import state
from tokvcr.bootstrap.sessions import create_child_session, create_cli_session, create_session
from tokvcr.config.settings import load_settings
from tokvcr.core.calls import ClientConfig
from tokvcr.core.request import CountRequest, CountResponse
from tokvcr.engine.context import Role, RunOptions, Scope
from tokvcr.engine.exchange import Exchange
from tokvcr.errors import FixtureMiss

REQUEST = CountRequest(
    backend="direct",
    model="claude-sonnet-4-6",
    body={"messages": [{"role": "user", "content": "Hello"}]},
    headers=(("anthropic-workspace-id", "private-workspace"),),
)


@pytest.fixture
def parent(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text("[tool.tokvcr]\n")
    options = RunOptions(Role.PYTEST, is_recording=True, refresh=True, invocation_directory=tmp_path)
    session = create_session(load_settings(tmp_path), options, scope=Scope("test_a.py::test_a", errors=True))
    monkeypatch.setattr(state, "sessions", [session])
    yield session
    session.close()


def record_in_child(parent, tokens):
    child = create_child_session(parent.describe_run())
    exchange = Exchange(child, child.recorder.find(REQUEST), ClientConfig())
    exchange.record_response(CountResponse(input_tokens=tokens), None)
    exchange.finish()
    return exchange.lookup.key


def test_child_inherits_options_and_marker_flags(parent):
    child = create_child_session(parent.describe_run())
    assert child.options == parent.options._replace(role=Role.CHILD)
    assert (child.is_child, child.scope.errors, child.settings.dir) == (True, True, parent.settings.dir)


def test_child_failures_and_checks_reach_the_parent_in_order(parent):
    child = create_child_session(parent.describe_run())
    child.record_failure(child.scope, "miss", "lone \ud800")
    child.forward_check("id", "Tokens grew")
    child.forward_check("id", None)
    parent.drain_child_events()
    assert parent.scope.problems == [("miss", "lone \\ud800")]
    assert parent.scope.failed_checks == [("id", "Tokens grew"), ("id", None)]


def test_child_count_and_drift_are_attributed_to_the_parent_test(parent):
    key = record_in_child(parent, 10)
    parent.drain_child_events()
    record_in_child(parent, 12)
    parent.drain_child_events()
    assert [entry.measurement.tokens for entry in parent.scope.counts] == [10, 12]
    assert parent.scope.used_keys == {key}
    (drift,) = parent.results.report.drifts
    assert (drift.test, drift.before, drift.after) == ("test_a.py::test_a", 10, 12)


def test_events_omit_request_headers(parent):
    record_in_child(parent, 10)
    payloads = b"".join(parent.event_queue.drain())
    assert b"Hello" in payloads
    assert b"private-workspace" not in payloads


def test_cli_miss_is_neither_explained_nor_reported(parent):
    session = create_cli_session(parent.settings)
    with pytest.raises(FixtureMiss, match=r"^No fixture for this request\.$"):
        Exchange(session, session.recorder.find(REQUEST), ClientConfig())
    parent.drain_child_events()
    assert session.scope.problems == parent.scope.problems == []
    assert session.recorder.recorded_by == "test"
