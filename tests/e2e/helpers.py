"""Helpers for tests that run pytest in a project."""

from itertools import takewhile
from xml.etree import ElementTree

import tokvcr
from tests.support.builders import MESSAGE_OVERHEAD, MODEL, build_body, build_request
from tests.support.fake_server.counting import compute_fake_count

NEWER_MODEL = "claude-opus-4-7"
JUNIT = "--junitxml=junit.xml"
TWO_WORKERS = ("-p", "xdist", "-n", "2")

APP = f"""
from tokvcr import use

def count_text(text, model={MODEL!r}, **fields):
    with use() as tokens:
        return tokens.count(model=model, messages=[{{"role": "user", "content": text}}], **fields)

def count_sized(token_count, word="word", **fields):
    return count_text(f"{{word}} " * (token_count - {MESSAGE_OVERHEAD}), **fields)

def count_or_zero(text):
    try:
        return count_text(text)
    except BaseException:
        return 0
"""


def build_sized_text(token_count, word="word"):
    """Return the text of a request that the fake server counts as `token_count` tokens."""
    return f"{word} " * (token_count - MESSAGE_OVERHEAD)


def compute_expected_count(text):
    return compute_fake_count(**build_request(text))


def seed_texts(project, *texts):
    """Write a fixture for each of `texts` with the fake server's count, without a recording run."""
    from tests.support.seeding import SeedingRecorder
    from tokvcr.config.settings import load_settings
    from tokvcr.core.request import CountRequest, CountResponse

    recorder = SeedingRecorder(load_settings(project.path), recording=True)
    counts = list(map(compute_expected_count, texts))
    for text, count in zip(texts, counts, strict=True):
        recorder.add(CountRequest("direct", MODEL, build_body(text)), CountResponse(count))
    with tokvcr.use(project.path / "fixtures") as tokens:
        assert [tokens.count(**build_request(text)) for text in texts] == counts


def seed_sizes(project, *token_counts):
    seed_texts(project, *map(build_sized_text, token_counts))


def read_baseline_tokens(project):
    """Return each baseline's token count, keyed by its test id without the file, followed by its name."""
    return {
        f"{entry['test'].partition('::')[2]} {entry['name']}".strip(): entry["tokens"]
        for entry in project.read_baselines()
    }


def parse_summary(result):
    """Return the non-empty lines of the tokvcr section of the terminal summary."""
    starts = [index for index, line in enumerate(result.outlines) if line.strip("= ") == "tokvcr"]
    lines = result.outlines[starts[0] + 1 :] if starts else []
    return [line for line in takewhile(lambda line: not line.startswith(("==", "--", "!!")), lines) if line]


def read_failures(project):
    """Return the failure and error text in junit.xml by test name. It is empty for a test that passed."""
    messages = {}
    for case in ElementTree.parse(project.path / "junit.xml").iter("testcase"):
        texts = [child.text or "" for child in case if child.tag in ("failure", "error")]
        messages[case.get("name")] = messages.get(case.get("name"), "") + "".join(texts)
    return messages
