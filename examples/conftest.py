import os

import anthropic
import pytest


@pytest.fixture
def client(monkeypatch):
    if os.environ.get("FORCE_VCR", "").lower() not in ("1", "true", "yes", "on"):
        # Replaying needs none of these, and a stray base URL or beta header would change the requests.
        for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
            monkeypatch.delenv(name)
        # For the cassette's sake: the SDK will not generate without a key.
        monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    with anthropic.Anthropic() as client:
        yield client


@pytest.fixture
def vcr_config():
    """The cassette keeps the model's replies alone: no header, host or prompt."""

    def strip_request(request):
        request.uri, request.headers, request.body = "https://api.anthropic.com/v1/messages", {}, None
        return request

    def strip_response(response):
        return response | {"headers": {"content-type": ["application/json"]}}

    return {
        "before_record_request": strip_request,
        "before_record_response": strip_response,
        "decode_compressed_response": True,
    }
