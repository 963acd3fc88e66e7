"""Random masked values neither hide one added word nor fail an unchanged prompt, with a real tokenizer."""

import datetime
import random
import string
import tempfile
import uuid

import anthropic
import pytest

from tests.support.fake_server import FakeServer
from tokvcr import state

ctok = pytest.importorskip("ctok")

MODEL = "claude-sonnet-4-6"
VALUE_COUNTS = (0, 1, 2, 5, 20, 60, 200)
SEED_COUNT = len(VALUE_COUNTS)
WORDS = ("order", "refund", "is", "the", "customer", "shipped", "late", "see", "invoice", "and")


class CtokServer(FakeServer):
    def count(self, model, body, betas):
        return sum(ctok.token_count(message["content"], "3.0") for message in body["messages"])


def generate_time(generator):
    offset = datetime.timedelta(microseconds=generator.randrange(1, 10**15))
    return datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC) + offset


def generate_uuid(generator):
    return uuid.UUID(int=generator.getrandbits(128), version=4)


def generate_tool_id(generator):
    return "toolu_01" + "".join(generator.choices(string.ascii_letters + string.digits, k=22))


def generate_path(generator):
    # Only a name that `tempfile` made is masked, so this value is not seeded.
    with tempfile.TemporaryDirectory() as directory:
        return f"{directory}/report.txt"


VALUE_GENERATORS = (
    lambda generator: str(generate_uuid(generator)),
    lambda generator: generate_uuid(generator).hex,
    lambda generator: f"{generate_time(generator):%Y-%m-%d}",
    lambda generator: generate_time(generator).isoformat(timespec="microseconds"),
    lambda generator: f"{generate_time(generator):%B %d, %Y}",
    generate_tool_id,
    generate_path,
)


def build_template(seed):
    """A list of words and value generators."""
    generator = random.Random(seed)
    template = generator.choices(WORDS, k=5)
    for _ in range(VALUE_COUNTS[seed % len(VALUE_COUNTS)]):
        template += (generator.choice(VALUE_GENERATORS), *generator.choices(WORDS, k=generator.randint(1, 3)))
    return template


def render_prompt(template, generator):
    return " ".join(item if isinstance(item, str) else item(generator) for item in template)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def ctok_server():
    with CtokServer() as server:
        yield server


@pytest.fixture(scope="module")
def client(ctok_server):
    with anthropic.Anthropic(api_key=ctok_server.account.api_key, base_url=ctok_server.url) as client:
        yield client


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_only_an_added_word_changes_the_result(seed, client, ctok_server, harness):
    directory = harness.project.path / "fixtures"
    generator, template = random.Random(-seed), build_template(seed)

    def check_baseline(template, *, refresh=False):
        messages = [{"role": "user", "content": render_prompt(template, generator)}]
        with harness.recording() as tokens:
            session = state.get_current_session()
            session.options = session.options._replace(refresh=refresh)
            tokens.count(client=client, model=MODEL, messages=messages).assert_baseline()

    check_baseline(template)
    recorded_files = read_files(directory)

    for refresh in (False, True, True):
        request_count = len(ctok_server.counts)
        check_baseline(template, refresh=refresh)
        assert (len(ctok_server.counts) > request_count) == refresh
        assert read_files(directory) == recorded_files

    # Without its fixture, the prompt is counted again with new values.
    for fixture_path in directory.glob("token-count-*.json"):
        fixture_path.unlink()
    check_baseline(template)
    assert all(
        path.read_bytes() == content
        for path, content in recorded_files.items()
        if not path.name.startswith("token-count-")
    )

    for _ in range(3):
        index = generator.randint(0, len(template))
        with pytest.raises(AssertionError, match="Tokens grew"):
            check_baseline([*template[:index], generator.choice(WORDS), *template[index:]])
