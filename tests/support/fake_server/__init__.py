"""A fake server for Claude's backends, OpenAI and Gemini, on loopback. Its counts are synthetic."""

from tests.support.connection_recorder import ConnectionRecorder
from tests.support.environment import METADATA_OFF
from tests.support.fake_server.counting import compute_fake_count
from tests.support.fake_server.exchange import Call
from tests.support.fake_server.generation import tool_use
from tests.support.fake_server.server import FakeServer

__all__ = ["METADATA_OFF", "Call", "ConnectionRecorder", "FakeServer", "compute_fake_count", "tool_use"]
