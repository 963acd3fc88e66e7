"""Runs the command line in process. Builds fixtures, baselines and cassettes with arbitrary counts."""

import io
import json
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pytest
import yaml

from tests.support.builders import MODEL, build_body, build_request
from tokvcr.cli import main
from tokvcr.config.settings import load_settings
from tokvcr.core.request import CountRequest, CountResponse
from tokvcr.engine.recorder import Recorder
from tokvcr.storage.baseline_store import BaselineStore
from tokvcr.storage.records import Baseline

COUNT_URL = "https://api.anthropic.com/v1/messages/count_tokens"


def add_fixture(content, tokens=None, *, model=MODEL, backend="direct", **response_fields) -> str:
    """Store a fixture and return its key."""
    recorder = Recorder(load_settings())
    recorder.recorded_by = "test"
    lookup = recorder.find(CountRequest(backend, model, build_body(content)))
    recorder.record(lookup, CountResponse(tokens, **response_fields), store_error=True)
    return lookup.dehydrated.key


def set_baseline(test, content, tokens, *, model=MODEL) -> str:
    key = add_fixture(content, tokens, model=model)
    recorder = Recorder(load_settings())
    baseline = Baseline(test, "", tokens, model, "direct", [key], recorder.store.read(key).prompt)
    BaselineStore(recorder.store.directory).save([baseline])
    return key


def get_fixture_path(key) -> Path:
    return Path("fixtures", f"token-count-{key}.json")


def read_fixtures() -> list[dict]:
    return [json.loads(file.read_bytes()) for file in sorted(Path("fixtures").glob("token-count-*.json"))]


def build_call(content="Hello", tokens=9, *, url=COUNT_URL, headers=None, status=200, reply=None, **fields):
    """One interaction in vcrpy's layout."""
    return {
        "request": {
            "method": "POST",
            "uri": url,
            "headers": {"anthropic-version": ["2023-06-01"]} if headers is None else headers,
            "body": json.dumps(build_request(content, **fields)),
        },
        "response": {
            "status": {"code": status, "message": ""},
            "headers": {},
            "body": {"string": json.dumps(reply or {"input_tokens": tokens})},
        },
    }


def write_cassette(*calls, name="cassette.yaml") -> Path:
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump({"interactions": list(calls), "version": 1}))
    return path


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        return json.loads(self.out)


@pytest.fixture
def root(tmp_path, monkeypatch) -> Path:
    """The project directory, which is also the working directory."""
    root = tmp_path / "my project"
    root.mkdir()
    (root / "pyproject.toml").write_text("[tool.tokvcr]\n")
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def cli(root, capsys, monkeypatch):
    def run(*arguments, stdin=b"", record=False) -> Result:
        capsys.readouterr()
        with monkeypatch.context() as patch:
            patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
            if record:
                patch.setenv("FORCE_VCR", "1")
            try:
                code = main(list(map(str, arguments)))
            except SystemExit as exit:
                code = exit.code
        return Result(code, *capsys.readouterr())

    return run


@pytest.fixture
def count(cli):
    """Run `tokvcr count` on a file that contains `content`."""

    def run(content, *options, name="prompt.txt", record=False):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return cli("count", name, "--json", "-m", MODEL, *options, record=record)

    return run


def get_only_row(result):
    assert result.json["errors"] == []
    (row,) = result.json["counts"]
    return row


def build_baselines(**tokens_by_test):
    return [Baseline(test, "", tokens, "m", "direct", [], "p") for test, tokens in tokens_by_test.items()]


def write_legacy_file(**tokens_by_test):
    Path("fixtures/token-baselines.json").write_bytes(
        msgspec.json.encode({"version": 1, "baselines": build_baselines(**tokens_by_test)})
    )
