"""A user's project in a temporary directory, with pytest and tokvcr run on it in subprocesses."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from tests.support.connection_recorder import ConnectionRecorder
from tests.support.environment import METADATA_OFF
from tests.support.fake_server import FakeServer
from tests.support.fork_server import TIMEOUT_SECONDS, get_startup_variables, run_forked
from tests.support.isolation import Isolation

Env = Mapping[str, str | None] | None
Argument = str | Path

_INHERITED_VARIABLES = ("PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "SYSTEMROOT")
_CACHE_DIRECTORIES = {"__pycache__", ".pytest_cache"}


class Project:
    """Every run starts from an empty environment, to which `env` adds; a value of None removes a variable.

    Runs return pytest's `RunResult` (`ret`, `stdout`, `stderr`, `assert_outcomes`), and print their output
    so that a failed test shows it. A run that tries to leave loopback fails the test.

    Set:
        plugins     entry-point names to load, by default only "tokvcr": xdist, recording, cassetter, anyio...
                    For a single run, pass "-p", "xdist" among its arguments.
        executable  the Python to run, which must have tokvcr installed
        pythonpath  directories that precede site-packages, such as one with another SDK version
        preloads_sdks  False starts a new interpreter for each run, for tests of imports and start-up
        preloads_tokvcr  False makes each `-m` run import tokvcr itself, as a script always does. For tests
                    in which the import order matters, or that patch the file system or the standard library.
    """

    def __init__(self, path: Path, temp_directory: Path, service: FakeServer, isolation: Isolation) -> None:
        self.path = path
        self.plugins = ["tokvcr"]
        self.executable: Argument = sys.executable
        self.pythonpath: list[Argument] = []
        self.preloads_sdks = True
        self.preloads_tokvcr = True
        self._temp_directory = temp_directory
        self._service = service
        self._isolation = isolation
        self.write_settings()

    def write(self, name: str, content: str | bytes) -> Path:
        """Write a file, creating its parent directories. Text is dedented."""
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(
            textwrap.dedent(content).lstrip("\n").encode() if isinstance(content, str) else content
        )
        # Cached bytecode would hide an edit of the same size within the same second.
        shutil.rmtree(file.parent / "__pycache__", ignore_errors=True)
        return file

    def edit(self, name: str, old: str, new: str) -> None:
        """Replace `old`, which must occur in the file, with `new`."""
        content = (self.path / name).read_bytes()
        assert old.encode() in content, f"{name} does not contain {old!r}"
        self.write(name, content.replace(old.encode(), new.encode()))

    def write_settings(self, **settings: Any) -> None:
        """Overwrite pyproject.toml, with `settings` as `[tool.tokvcr]`."""
        lines = [f"{key} = {_format_toml(value)}" for key, value in settings.items()]
        pytest_options = ["[tool.pytest.ini_options]", 'filterwarnings = ["error:::tokvcr"]']
        self.write("pyproject.toml", "\n".join([*pytest_options, "[tool.tokvcr]", *lines, ""]))

    def move(self, name: str) -> None:
        """Continue in a copy of the project, in the temporary subdirectory `name`."""
        self.path = shutil.copytree(
            self.path, self._temp_directory / name, ignore=shutil.ignore_patterns(*_CACHE_DIRECTORIES)
        )

    @property
    def recording_env(self) -> dict[str, str]:
        """The `env` that records against the fake server, for `run_cli`, `run_python` and `start`."""
        return self._service.env() | {"FORCE_VCR": "1"}

    def record(self, *args: Argument, env: Env = None) -> pytest.RunResult:
        """Run pytest with FORCE_VCR=1 and every client directed to the fake server."""
        return self.run(*args, env={**self.recording_env, **(env or {})})

    def replay(self, *args: Argument, env: Env = None) -> pytest.RunResult:
        """Run pytest with no credentials. Fail on a request to the fake server or instance metadata."""
        previous_count = len(self._service.requests)
        with ConnectionRecorder() as metadata:
            metadata_env = dict.fromkeys(METADATA_OFF) | metadata.as_metadata_server()
            result = self.run(*args, env={**metadata_env, **(env or {})})
        assert self._service.requests[previous_count:] == [], "a replay reached the fake server"
        assert metadata.seen == [], "a replay queried instance metadata"
        return result

    def run(self, *args: Argument, env: Env = None) -> pytest.RunResult:
        """Run pytest."""
        return self.run_python(*self._build_pytest_arguments(args), env=env)

    def run_cli(self, *args: Argument, stdin: str | bytes = "", env: Env = None) -> pytest.RunResult:
        """Run `python -m tokvcr`."""
        return self.run_python("-m", "tokvcr", *args, stdin=stdin, env=env)

    def run_python(self, *args: Argument, stdin: str | bytes = "", env: Env = None) -> pytest.RunResult:
        """Run Python, as for a script or unittest."""
        started = time.monotonic()
        environment, content = (
            self._build_environment(env),
            stdin.encode() if isinstance(stdin, str) else stdin,
        )
        if self._can_fork(args, environment):
            process = run_forked(
                args,
                directory=self.path,
                environment=environment,
                stdin=content,
                preloads_tokvcr=self.preloads_tokvcr and args[0] == "-m",
            )
        else:
            process = subprocess.run(
                [self.executable, *args],
                cwd=self.path,
                env=environment,
                input=content,
                capture_output=True,
                timeout=TIMEOUT_SECONDS,
            )
        out, err = (stream.decode(errors="replace") for stream in (process.stdout, process.stderr))
        print("$ python", *args, f"\n{out}{err}")
        self._isolation.assert_nothing_refused()
        return pytest.RunResult(
            process.returncode, out.splitlines(), err.splitlines(), time.monotonic() - started
        )

    def start(self, *args: Argument, env: Env = None) -> subprocess.Popen[bytes]:
        """Start pytest without waiting, for a test that will signal it."""
        command = [self.executable, *self._build_pytest_arguments(args)]
        return subprocess.Popen(
            command, cwd=self.path, env=self._build_environment(env), stdin=subprocess.DEVNULL
        )

    def read_files(self, directory: str = "fixtures") -> dict[str, bytes]:
        """Return the files under `directory` by relative path, excluding caches."""
        root = self.path / directory
        return {
            file.relative_to(root).as_posix(): file.read_bytes()
            for file in sorted(root.rglob("*"))
            if file.is_file() and _CACHE_DIRECTORIES.isdisjoint(file.parts)
        }

    def read_fixtures(self, directory: str = "fixtures") -> list[dict[str, Any]]:
        """Return each token-count-*.json, parsed, sorted by file name."""
        return [
            json.loads(file.read_bytes())
            for file in sorted((self.path / directory).glob("token-count-*.json"))
        ]

    def read_baselines(self, directory: str = "fixtures") -> list[dict[str, Any]]:
        """Return every baseline in token-tests/ and token-baselines.json, sorted by test and name."""
        store = self.path / directory
        files = [*store.glob("token-tests/*.json"), *store.glob("token-baselines.json")]
        entries = (entry for file in files for entry in json.loads(file.read_bytes()).get("baselines", ()))
        return sorted(entries, key=lambda entry: (entry["test"], entry["name"]))

    def _can_fork(self, args: tuple[Argument, ...], environment: dict[str, str]) -> bool:
        # A module on `pythonpath` cannot shadow a preloaded one.
        names = {
            path.name.partition(".")[0] for entry in self.pythonpath for path in Path(entry).glob("[!._]*")
        }
        return (
            self.preloads_sdks
            and self.executable == sys.executable
            and not any(map(importlib.util.find_spec, names))
            and (args[0] == "-m" or str(args[0]).endswith(".py"))
            and get_startup_variables(environment) == get_startup_variables(self._build_environment(None))
        )

    def _build_pytest_arguments(self, args: tuple[Argument, ...]) -> list[Argument]:
        return ["-m", "pytest", *(argument for plugin in self.plugins for argument in ("-p", plugin)), *args]

    def _build_environment(self, changes: Env) -> dict[str, str]:
        isolated = self._isolation.variables
        variables = {
            **{name: os.environ.get(name) for name in _INHERITED_VARIABLES},
            **isolated,
            "PYTHONPATH": os.pathsep.join(map(str, [isolated["PYTHONPATH"], *self.pythonpath])),
            "PYTHONUTF8": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "TMPDIR": str(self._temp_directory),
            "COLUMNS": "160",
            # Empty, so that the run of this suite does not treat the process as its child.
            "TOKVCR_RUN": "",
            **(changes or {}),
        }
        return {name: value for name, value in variables.items() if value is not None}


def _format_toml(value: Any) -> str:
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{_format_toml(key)} = {_format_toml(item)}" for key, item in value.items())
            + "}"
        )
    return json.dumps(value, ensure_ascii=False)
