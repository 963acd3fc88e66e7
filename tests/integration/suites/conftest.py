import pytest


@pytest.fixture
def harness(harness, connected):
    """These tests also send generation requests to the fake server while replaying."""
    harness.blocks_connections = False
    return harness
