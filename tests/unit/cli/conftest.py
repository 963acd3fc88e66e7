"""The command line, run in this process in an empty project."""

import io
import json
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from tokvcr.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        return json.loads(self.out)


@pytest.fixture
def root(tmp_path, monkeypatch) -> Path:
    """The project's folder, which is also the working directory."""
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
