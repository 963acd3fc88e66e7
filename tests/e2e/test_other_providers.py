"""Tracking, `init` and the summary in a project that also generates with OpenAI and Gemini."""

import pytest

from tests.support.builders import MODEL

SUITE = f"""
import httpx2

TEXT = "Hello"

def generate(url, body):
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json={{}}))
    httpx2.Client(transport=transport).post(url, json=body)

def test_openai():
    generate("https://api.openai.com/v1/responses", {{"model": "gpt-5", "input": TEXT}})

def test_gemini():
    url = "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:generateContent"
    generate(url, {{"contents": [{{"role": "user", "parts": [{{"text": TEXT}}]}}]}})

def test_third_party():
    generate("https://llm.vendor.ai/v1/responses", {{"model": "gpt-5", "input": TEXT + " vendor"}})

def test_mixed_watch(tokens):
    with tokens.watch() as sent:
        test_openai()
        messages = [{{"role": "user", "content": "Hello"}}]
        generate("https://api.anthropic.com/v1/messages", {{"model": {MODEL!r}, "messages": messages}})
    assert len(sent) == 1
"""


@pytest.fixture
def project(project):
    project.write("test_suite.py", SUITE)
    project.write_settings(track=True)
    return project


def assert_growth_fails(project, *arguments, test_count):
    project.replay(*arguments).assert_outcomes(passed=test_count)
    project.edit("test_suite.py", 'TEXT = "Hello"', f"TEXT = {'Hello, and more words. ' * 9!r}")
    project.replay(*arguments).assert_outcomes(failed=test_count)


def test_recording_without_keys_estimates_tracked_requests(project):
    result = project.record("--tokvcr-accept", env={"OPENAI_API_KEY": None, "GEMINI_API_KEY": "wrong"})

    result.assert_outcomes(passed=4)
    result.stdout.fnmatch_lines(["Calls to openai were not counted*", "Tracked requests to gemini were not*"])
    assert [fixture["backend"] for fixture in project.read_fixtures()] == ["direct"]
    assert_growth_fails(project, test_count=4)


def test_recording_counts_tracked_requests_except_a_third_party_s(project, service):
    project.record("--tokvcr-accept", "-k", "not mixed").assert_outcomes(passed=3)

    assert [call.backend for call in service.counts] == ["openai", "gemini"]
    assert [baseline.get("source", "api") for baseline in project.read_baselines()] == [
        "api",
        "api",
        "estimate",
    ]
    assert_growth_fails(project, "-k", "not mixed", test_count=3)


CASSETTE_SUITE = """
import os

import openai
import pytest
import vcr
from google import genai

TEXT = "Hello"

@pytest.fixture(autouse=True)
def cassette(request):
    mode = os.environ.get("RECORD_MODE", "none")
    with vcr.use_cassette(f"cassettes/{request.node.name}.yaml", record_mode=mode):
        yield

def create_openai():
    return openai.OpenAI(api_key=os.environ.get("OPENAI_API_KEY", "dummy"), base_url="BASE/v1")

@pytest.mark.parametrize("stream", [False, True])
def test_responses(stream):
    assert list(create_openai().responses.create(model="gpt-5", input=f"{TEXT} {stream}", stream=stream))

@pytest.mark.parametrize("options", [{}, {"stream": True, "stream_options": {"include_usage": True}}])
def test_chat(options):
    messages = [{"role": "user", "content": f"{TEXT} {len(options)}"}]
    assert list(create_openai().chat.completions.create(model="gpt-5", messages=messages, **options))

@pytest.mark.parametrize("method", ["generate_content", "generate_content_stream"])
def test_gemini(method):
    api_key = os.environ.get("GEMINI_API_KEY", "dummy")
    client = genai.Client(api_key=api_key, http_options={"base_url": "BASE"})
    assert list(getattr(client.models, method)(model="gemini-2.5-flash", contents=f"{TEXT} {method}"))
"""


def test_init_gives_exact_baselines_from_cassettes(project, service):
    project.write_settings()
    project.write("test_suite.py", CASSETTE_SUITE.replace("BASE", service.url))
    project.run(env=service.env() | {"RECORD_MODE": "once"}).assert_outcomes(passed=6)

    assert project.run_cli("init").ret == 0
    project.replay("--tokvcr-accept").assert_outcomes(passed=6)

    assert [baseline["source"] for baseline in project.read_baselines()] == ["usage"] * 6
    assert_growth_fails(project, test_count=6)


def test_recording_estimates_a_tracked_chat_request(project, service):
    project.edit("test_suite.py", "openai.com/v1/responses", "openai.com/v1/chat/completions")
    project.edit("test_suite.py", '"input": TEXT}', '"messages": [{"role": "user", "content": TEXT}]}')

    project.record("--tokvcr-accept", "-k", "test_openai").assert_outcomes(passed=1)

    assert (service.counts, [baseline["source"] for baseline in project.read_baselines()]) == (
        [],
        ["estimate"],
    )
