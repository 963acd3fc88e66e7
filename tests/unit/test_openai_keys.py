"""Golden keys of OpenAI requests. Fixtures depend on them: never change an expected value."""

import json

import pytest

from tests.support.cli import root  # noqa: F401
from tokvcr.config.settings import load_settings
from tokvcr.core import registry
from tokvcr.engine.recorder import Recorder

BASE_URL = "https://api.openai.com/v1"
COUNT_URL, CHAT_URL = f"{BASE_URL}/responses/input_tokens", f"{BASE_URL}/chat/completions"
SCHEMA = {"properties": {"b": {}, "a": {}}}
CHAT = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0}
# A value that is masked wherever it is not opaque.
DATES = ("2027-01-05", "2027-01-06")


def wrap_part(field, part):
    return {field: [{"role": "user", "content": [part]}]}


GOLDEN_REQUESTS = {
    "text": (COUNT_URL, {"input": "Hi", "instructions": "Today is 2027-01-05."}),
    "query": (f"{COUNT_URL}?beta=true&mode=a", {"input": "Hi"}),
    "azure": ("https://shop.openai.azure.com/openai/responses/input_tokens?api-version=1", {"input": "Hi"}),
    "tools": (
        COUNT_URL,
        {"tools": [{"type": "function", "parameters": SCHEMA}, {"type": "mcp", "authorization": "a"}]},
    ),
    "media": (
        COUNT_URL,
        wrap_part("input", {"type": "input_image", "image_url": "data:image/png;base64,AA"}),
    ),
    "responses usage": (f"{BASE_URL}/responses", {"input": "Hi", "max_output_tokens": 5, "tools": None}),
    "chat usage": (CHAT_URL, CHAT | {"tools": [{"type": "function", "function": {"parameters": SCHEMA}}]}),
}
GOLDEN_KEYS = {
    "text": "3960dea13cc6fe211f82a6aa654c8dc32737bab2",
    "query": "20b0bd756b59ef296b830992246d485deeeaef8f",
    "azure": "4c2a2179b5ee7be1dc0a222891136d57ee1f6a64",
    "tools": "d282743212594d06edae79c1f072c2aa47803d58",
    "media": "0d4df7568c28be22739b3bec289dd4a91f738b3b",
    "responses usage": "23c5a7939658e97a8b8529c9e95bff1fa33af41c",
    "chat usage": "a6a210fb1c0a8861221e18b2a14a3182c1e157e8",
}


@pytest.fixture
def compute_key(root):  # noqa: F811
    recorder = Recorder(load_settings())

    def compute_key(url, body):
        content = json.dumps({"model": "gpt-5", **body})
        if backend := registry.match_request(url, {}):
            return recorder.find(backend.decode_request(url, {}, content)).key
        (request,) = registry.match_generation(url, {}).decode_generation(url, {}, content)
        return recorder.find_usage(request).key

    return compute_key


def test_keys_are_pinned(compute_key):
    assert {name: compute_key(*request) for name, request in GOLDEN_REQUESTS.items()} == GOLDEN_KEYS


@pytest.mark.parametrize(
    ("url", "body"),
    [
        (COUNT_URL, wrap_part("input", {"type": "input_image", "image_url": "VALUE"})),
        (COUNT_URL, wrap_part("input", {"type": "input_file", "file_data": "VALUE"})),
        (COUNT_URL, wrap_part("input", {"type": "input_file", "file_url": "VALUE"})),
        (COUNT_URL, {"input": [{"type": "input_audio", "input_audio": {"data": "VALUE"}}]}),
        (COUNT_URL, {"input": [{"type": "reasoning", "encrypted_content": "VALUE"}]}),
        (COUNT_URL, {"input": [{"type": "computer_call_output", "output": {"image_url": "VALUE"}}]}),
        (COUNT_URL, {"input": [{"type": "image_generation_call", "result": "VALUE"}]}),
        (CHAT_URL, wrap_part("messages", {"type": "image_url", "image_url": {"url": "VALUE"}})),
        (CHAT_URL, wrap_part("messages", {"type": "file", "file": {"file_data": "VALUE"}})),
        (CHAT_URL, wrap_part("messages", {"type": "input_audio", "input_audio": {"data": "VALUE"}})),
    ],
)
def test_opaque_field_is_not_masked(compute_key, url, body):
    assert len({compute_key(url, json.loads(json.dumps(body).replace("VALUE", date))) for date in DATES}) == 2
    assert len({compute_key(url, body | {"text_field": date}) for date in DATES}) == 1


@pytest.mark.parametrize(
    ("url", "body"),
    [
        (COUNT_URL, {"tools": [{"type": "namespace", "tools": [{"parameters": SCHEMA}]}]}),
        (COUNT_URL, {"input": [{"type": "additional_tools", "tools": [{"output_schema": SCHEMA}]}]}),
        (COUNT_URL, {"text": {"format": {"schema": SCHEMA}}}),
        (CHAT_URL, {"functions": [{"parameters": SCHEMA}]}),
        (CHAT_URL, {"response_format": {"json_schema": {"schema": SCHEMA}}}),
    ],
)
def test_schema_key_order_is_in_the_key(compute_key, url, body):
    assert compute_key(url, body) != compute_key(url, json.loads(json.dumps(body, sort_keys=True)))
