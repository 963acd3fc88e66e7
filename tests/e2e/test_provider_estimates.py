"""Tracking with no key and no fixture gates OpenAI and Gemini requests."""

import json

from tests.e2e.helpers import JUNIT, read_failures
from tests.integration.cli.test_diff import commit_all, run_git

SYSTEM = "You are a support agent. Keep each answer short and polite, and end it with a question."
ADDED = " Always mention the return policy."
TESTS = """
import os, pathlib
import httpx

SYSTEM = pathlib.Path("system.txt").read_text()

def post_request(url, **body):
    key = os.environ["OPENAI_API_KEY"]
    headers = {"authorization": f"Bearer {key}"}
    if "gemini" in url:
        headers = {"x-goog-api-key": os.environ["GEMINI_API_KEY"]}
    httpx.post(url, json=body, headers=headers).raise_for_status()

def test_responses():
    post_request(os.environ["OPENAI_BASE_URL"] + "/responses", model="gpt-5", instructions=SYSTEM, input="Hi")

def test_chat():
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": "Hi"}]
    post_request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", model="gpt-5", messages=messages)

def test_gemini():
    post_request(
        os.environ["GOOGLE_GEMINI_BASE_URL"] + "/v1beta/models/gemini-2.5-flash:generateContent",
        systemInstruction={"parts": [{"text": SYSTEM}]},
        contents=[{"role": "user", "parts": [{"text": "Hi"}]}],
    )
"""


def test_only_a_shorter_prompt_passes(project, service, monkeypatch):
    def run_with_system(text, *arguments):
        project.write("system.txt", text)
        return project.run(JUNIT, *arguments, env=service.env())

    monkeypatch.chdir(project.path)
    run_git("init")
    project.write_settings(track=True)
    project.write("test_it.py", TESTS)
    run_with_system(SYSTEM, "--tokvcr-accept").assert_outcomes(passed=3)
    commit_all()

    run_with_system("You are a support agent.").assert_outcomes(passed=3)
    run_with_system(SYSTEM.replace("polite", "kind")).assert_outcomes(failed=3)
    run_with_system(SYSTEM + ADDED).assert_outcomes(failed=3)
    for text in read_failures(project).values():
        assert all(expected in text for expected in ("Tokens grew", ADDED, "an estimate (byte rule)"))

    run_with_system(SYSTEM + ADDED, "--tokvcr-accept").assert_outcomes(passed=3)
    rows = json.loads(project.run_cli("diff", "--json").stdout.str())["baselines"]
    assert [(row["change"], ADDED in row["diff"][-1]) for row in rows] == [("grown", True)] * 3
    assert service.counts == []
