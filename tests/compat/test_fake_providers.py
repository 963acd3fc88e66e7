"""The fake OpenAI and Gemini endpoints, through the real SDKs and with tokvcr disabled."""

import httpx
import openai
import pytest
from google import genai

from tests.support.fake_server import compute_fake_count

CONTENTS = [{"role": "user", "parts": [{"text": "Hello there"}]}]
MESSAGES = [{"role": "user", "content": "Hello there"}]


@pytest.fixture(autouse=True)
def _disable_tokvcr(harness):
    with harness.disabled():
        yield


def test_openai_usage_equals_the_count():
    client, request = openai.OpenAI(), {"model": "gpt-5", "input": "Hello there"}
    expected = compute_fake_count(**request)
    assert client.responses.input_tokens.count(**request).input_tokens == expected
    assert client.responses.create(**request).usage.input_tokens == expected
    with client.responses.stream(**request) as stream:
        assert stream.get_final_response().usage.input_tokens == expected


@pytest.mark.parametrize("client_class", [openai.OpenAI, openai.AzureOpenAI])
def test_chat_streams_have_usage_only_on_request(client_class):
    create, request = client_class().chat.completions.create, {"model": "gpt-5", "messages": MESSAGES}
    expected = compute_fake_count(**request)
    assert create(**request).usage.prompt_tokens == expected
    assert [chunk.usage for chunk in create(**request, stream=True)] == [None, None]
    *_, last_chunk = create(**request, stream=True, stream_options={"include_usage": True})
    assert last_chunk.usage.prompt_tokens == expected


def test_openai_rejections():
    request = {"model": "gpt-5", "input": "Hello there"}
    with pytest.raises(openai.BadRequestError, match="Unknown parameter: 'store'"):
        openai.OpenAI().responses.input_tokens.count(**request, extra_body={"store": True})
    with pytest.raises(openai.AuthenticationError):
        openai.OpenAI(api_key="wrong").responses.input_tokens.count(**request)
    with pytest.raises(openai.NotFoundError, match="Unknown request URL"):
        openai.AzureOpenAI().responses.input_tokens.count(**request)


@pytest.mark.parametrize("vertexai", [False, True])
def test_gemini_usage_equals_the_count(vertexai):
    # With a custom base URL, the SDK omits the path unless `project` and `location` are arguments.
    client = genai.Client(vertexai=True, project="p", location="global") if vertexai else genai.Client()
    request = {"model": "gemini-2.5-flash", "contents": CONTENTS}
    expected = compute_fake_count(**request)
    assert client.models.count_tokens(**request).total_tokens == expected
    assert client.models.generate_content(**request).usage_metadata.prompt_token_count == expected
    *_, last_chunk = client.models.generate_content_stream(**request)
    assert last_chunk.usage_metadata.prompt_token_count == expected


def test_gemini_rejections(service):
    def post(body, key=service.account.gemini_key):
        url = f"{service.url}/v1beta/models/gemini-2.5-flash:countTokens"
        return httpx.post(url, params={"key": key}, json=body)

    body = {"contents": CONTENTS, "systemInstruction": {"parts": [{"text": "Be brief."}]}}
    assert 'Unknown name "systemInstruction"' in post(body).json()["error"]["message"]
    assert post({"generateContentRequest": body}).status_code == 400
    wrapped_body = {"generateContentRequest": body | {"model": "models/gemini-2.5-flash"}}
    assert post(wrapped_body).json()["totalTokens"] == compute_fake_count(model="gemini-2.5-flash", **body)
    assert "API key not valid" in post(wrapped_body, key="wrong").text
