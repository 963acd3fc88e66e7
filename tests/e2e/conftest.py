import pytest

from tests.e2e.helpers import APP, TWO_WORKERS


@pytest.fixture
def project(project):
    """A project whose tests can `from app import count_text`."""
    project.write("app.py", APP)
    return project


@pytest.fixture(params=[(), TWO_WORKERS], ids=["serial", "two workers"])
def workers(request):
    """pytest arguments for a serial run and for an xdist run."""
    return request.param
