"""Every test under tests/ runs without credentials, with an empty home directory, and on loopback only.

Fixtures import the fake server and the harness on first use, so that unit tests do not load them.
"""

import gc

import pytest

pytest.register_assert_rewrite("tests.support")
# Importing an SDK allocates millions of objects that never become garbage.
gc.set_threshold(50_000)

from tests.support.connection_recorder import ConnectionRecorder  # noqa: E402
from tests.support.guard import network_guard  # noqa: E402
from tests.support.isolation import Isolation  # noqa: E402


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    # Not `--dist worksteal` in addopts, because the examples also run without xdist installed.
    from xdist.scheduler import WorkStealingScheduling

    return WorkStealingScheduling(config, log) if config.option.dist == "load" else None


def pytest_collection_finish():
    # Modules and collected items live until exit, so the garbage collector need not traverse them again.
    gc.freeze()


# Package scope, so that it is torn down before examples/ runs.
@pytest.fixture(scope="package", autouse=True)
def isolation(tmp_path_factory):
    with ConnectionRecorder() as grpc_proxy, pytest.MonkeyPatch.context() as patch:
        isolation = Isolation(tmp_path_factory.mktemp("isolation"), grpc_proxy)
        isolation.scrub(patch)
        network_guard.install(patch.setattr)
        yield isolation


@pytest.fixture(autouse=True)
def _isolate_test(isolation, monkeypatch):
    # Repeated for each test, because the session that runs this suite exports TOKVCR_RUN again.
    isolation.scrub(monkeypatch)
    yield
    isolation.assert_nothing_refused()


@pytest.fixture
def service():
    """A fake server for this test."""
    from tests.support.fake_server import FakeServer

    with FakeServer() as service:
        yield service


@pytest.fixture
def connected(service, monkeypatch):
    """The fake server, with this process's clients directed to it."""
    for name, value in service.env().items():
        monkeypatch.setenv(name, value)
    return service


@pytest.fixture
def project(tmp_path_factory, monkeypatch, service, isolation):
    """An empty project that records against `service`. It is also the working directory."""
    from tests.support.project import Project

    # Not pytester's directory: that fixture removes from `sys.modules` whatever a test imported.
    path = tmp_path_factory.mktemp("project")
    monkeypatch.chdir(path)
    return Project(path, tmp_path_factory.mktemp("temp"), service, isolation)


@pytest.fixture
def harness(project, service):
    """Records and replays in this process, in `project`."""
    from tests.support.harness import Harness

    return Harness(project, service)
