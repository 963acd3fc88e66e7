import pytest


@pytest.fixture
def harness(harness):
    # Watched generation requests still reach the fake server during replay.
    harness.blocks_connections = False
    return harness


@pytest.fixture
def recording_tokens(harness):
    with harness.recording() as tokens:
        yield tokens
