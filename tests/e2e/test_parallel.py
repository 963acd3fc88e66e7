"""Workers, threads and tasks get their own counts, and write the same files as a serial run."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import anthropic

import tokvcr
from tests.e2e.helpers import (
    TWO_WORKERS,
    build_sized_text,
    compute_expected_count,
    parse_summary,
    read_baseline_tokens,
    seed_sizes,
)
from tests.support.builders import build_request

FOUR_WORKERS = ("-p", "xdist", "-n", "4")

CONFTEST = """
import pytest
from app import count_text

count_text("at import")

@pytest.fixture(scope="session", autouse=True)
def session_counts():
    count_text("in a fixture").assert_baseline()
    yield
    count_text("in its teardown")

@pytest.fixture(scope="module", autouse=True)
def module_count():
    count_text("in a fixture")
"""
MODULE = """
import pytest
from app import count_text, count_sized

@pytest.mark.parametrize("size", range(10, 20))
def test_unique_request(size): count_sized(size, __name__[-1]).assert_baseline()

@pytest.mark.parametrize("index", range(25))
def test_shared_request(index): assert count_text("same") == 8
"""


def test_xdist_run_matches_serial_files_and_summary(project, service):
    outcomes = []
    for name, arguments in (("serial", ()), ("parallel", FOUR_WORKERS)):
        project.write_settings(dir=name)
        project.write("conftest.py", CONFTEST)
        project.write("test_a.py", MODULE)
        project.write("test_b.py", MODULE)
        service.requests.clear()
        record_result = project.record("-v", *arguments)
        requested_texts = [call.body["messages"][0]["content"] for call in service.counts]
        assert 1 <= requested_texts.count("same") <= (4 if arguments else 1)
        recorded_files = project.read_files(name)

        project.edit("test_a.py", "count_sized(size,", "count_sized(29 - size,")
        accept_result = project.replay("-v", "--tokvcr-accept", *arguments)
        assert (record_result.ret, accept_result.ret) == (0, 0)
        outcomes.append(
            (
                parse_summary(record_result),
                recorded_files,
                parse_summary(accept_result),
                project.read_files(name),
            )
        )
    assert outcomes[0] == outcomes[1]
    assert "(51 replayed, 24 recorded" in parse_summary(record_result)[-2]
    assert parse_summary(record_result)[-1] == "Baselines: 21 new"
    assert "(75 replayed" in parse_summary(accept_result)[-2]
    assert parse_summary(accept_result)[-1].startswith("Baselines: 5 grown, 5 shrunk")


def test_random_ids_recorded_by_concurrent_workers_replay(project):
    project.write(
        "test_it.py",
        """
        import uuid, pytest
        from app import count_text

        @pytest.mark.parametrize("index", range(20))
        def test_it(index): count_text(f"Order {uuid.uuid4()} and {uuid.uuid4()}").assert_baseline()
        """,
    )
    project.record(*TWO_WORKERS).assert_outcomes(passed=20)
    (fixture,) = project.read_fixtures()
    assert set(read_baseline_tokens(project).values()) == {fixture["input_tokens"]}
    project.replay().assert_outcomes(passed=20)


def test_concurrent_baseline_updates_are_all_saved(project):
    seed_sizes(project, 100, 120)
    project.write(
        "test_it.py",
        """
        import pytest
        from app import count_sized

        @pytest.mark.parametrize("index", range(120))
        def test_it(index): count_sized(100).assert_baseline()
        """,
    )
    project.record(*FOUR_WORKERS)
    assert list(read_baseline_tokens(project).values()) == [100] * 120
    project.edit("test_it.py", "count_sized(100)", "count_sized(120)")
    project.replay("--tokvcr-accept", *TWO_WORKERS)
    assert list(read_baseline_tokens(project).values()) == [120] * 120


TEXTS = [build_sized_text(size) for size in range(8, 72)]


def record_then_replay(count_all, directory, service, monkeypatch):
    for force_vcr in ("1", "0"):
        monkeypatch.setenv("FORCE_VCR", force_vcr)
        with tokvcr.use(directory) as tokens:
            assert count_all() == list(map(compute_expected_count, TEXTS))
            assert sorted(tokens.calls) == list(map(compute_expected_count, TEXTS))
        assert len(service.counts) == len(list(directory.glob("token-count-*.json"))) == len(TEXTS)


def test_each_thread_gets_its_own_count(connected, tmp_path, monkeypatch):
    def count_all():
        with anthropic.Anthropic() as client, ThreadPoolExecutor(8) as pool:
            return list(
                pool.map(lambda text: client.messages.count_tokens(**build_request(text)).input_tokens, TEXTS)
            )

    record_then_replay(count_all, tmp_path, connected, monkeypatch)


def test_each_async_task_gets_its_own_count(connected, tmp_path, monkeypatch):
    async def count_all():
        semaphore = asyncio.Semaphore(24)

        async def count(text):
            async with semaphore:
                return (await client.messages.count_tokens(**build_request(text))).input_tokens

        async with anthropic.AsyncAnthropic() as client:
            return await asyncio.gather(*map(count, TEXTS))

    record_then_replay(lambda: asyncio.run(count_all()), tmp_path, connected, monkeypatch)
