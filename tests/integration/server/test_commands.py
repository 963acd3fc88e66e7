"""`tokvcr run` and `tokvcr serve`, with commands that use only the standard library."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from argparse import Namespace
from pathlib import Path

import pytest

from tests.support.builders import build_request
from tests.support.cli import add_fixture, cli, read_fixtures, root  # noqa: F401
from tokvcr.cli.serve import monitor_server

# The requests of these tests are for the server, not for the run of this suite.
pytestmark = pytest.mark.tokvcr(enabled=False)

# Counts each argument, and swallows every error.
CLIENT = f"""
import http.client, json, os, sys
_, _, host, prefix = os.environ["ANTHROPIC_BASE_URL"].split("/", 3)
connection = http.client.HTTPConnection(host)
for content in sys.argv[1:]:
    body = {build_request()!r} | {{"messages": [{{"role": "user", "content": content}}]}}
    connection.request("POST", f"/{{prefix}}/v1/messages/count_tokens", json.dumps(body))
    connection.getresponse().read()
"""
PYTHON = (sys.executable, "-IS", "-c")
TOKVCR = (sys.executable, "-m", "tokvcr")
SIGNAL_COUNTER = """
import signal, sys
numbers = {signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("ready", sys.stdin.isatty(), flush=True)
while (number := signal.sigwait(numbers)) == signal.SIGINT:
    print("interrupted", flush=True)
sys.exit(7)
"""


@pytest.fixture(autouse=True)
def _use_project_directory(root):  # noqa: F811
    pass


@pytest.fixture
def run(cli):  # noqa: F811
    return lambda *arguments, **options: cli("run", *arguments, **options)


def post_count(base_url, content):
    body = json.dumps(build_request(content)).encode()
    try:
        with urllib.request.urlopen(f"{base_url}/v1/messages/count_tokens", body) as response:
            return json.load(response)["input_tokens"]
    except urllib.error.HTTPError as error:
        error.close()
        return None


def read_command_environment(run, *options):
    assert (
        run(*options, "--", *PYTHON, "import os, json; json.dump({**os.environ}, open('env', 'w'))").code == 0
    )
    return json.loads(Path("env").read_bytes())


def test_swallowed_miss_fails_and_is_printed_once(run):
    add_fixture("Hello", 9)
    assert run("--", *PYTHON, CLIENT, "Hello") == (
        0,
        "",
        "tokvcr: 1 replayed, 0 recorded, 0 missed, 0 errors.\n",
    )

    result = run("--json", "--", *PYTHON, CLIENT, "Hello", "Other", "Other", "Third")

    assert (result.code, result.json) == (1, {"replayed": 1, "recorded": 0, "misses": 2, "errors": 0})
    assert result.err.count("No fixture for this request") == 2
    assert "FORCE_VCR=1" in result.err


def test_swallowed_recording_error_fails(run, connected, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "rejected-key")

    result = run("--", *PYTHON, CLIENT, "Hello", record=True)

    assert (result.code, read_fixtures()) == (1, [])
    assert "401" in result.err
    assert result.err.endswith("0 missed, 1 error.\n")


@pytest.mark.parametrize(
    ("statement", "expected"), [("sys.exit(5)", 5), (f"os.kill(os.getpid(), {signal.SIGKILL:d})", 137)]
)
def test_exit_code_of_the_command_wins(run, statement, expected):
    assert run("--", *PYTHON, CLIENT + statement, "Missing").code == expected


def test_arguments_after_the_separator_belong_to_the_command(run):
    script = "import sys; sys.exit(sys.argv[1:] != ['--port', 'x', '--', '--json'])"
    assert run("--", *PYTHON, script, "--port", "x", "--", "--json").code == 0


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--", "no-such-program"], 127, "Cannot run COMMAND 'no-such-program': No such file"),
        (["--", "./pyproject.toml"], 126, "Permission denied"),
        (["--"], 2, "COMMAND is missing"),
        (["--port", "70000", "--", "true"], 2, "--port: '70000' is not a port"),
        (["--upstream", "example", "--", "true"], 2, "'example'"),
    ],
)
def test_bad_input(run, arguments, code, message):
    result = run(*arguments)
    assert result.code == code
    assert message in result.err


def test_port_in_use(run):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = run("--port", port, "--", "true")
    assert result.code == 2
    assert f"port {port}" in result.err


def test_credentials_reach_the_command_only_with_an_upstream(run, service, monkeypatch):
    names = [
        *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS", "AWS_ACCESS_KEY_ID"),
        *("AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "AWS_PROFILE", "GOOGLE_APPLICATION_CREDENTIALS"),
    ]
    for name in (*names, "DATABASE_PASSWORD"):
        monkeypatch.setenv(name, "user-value")
    monkeypatch.setenv("NO_PROXY", "internal.test")
    monkeypatch.delenv("no_proxy", raising=False)

    environment = read_command_environment(run)
    assert [name for name, value in environment.items() if value == "user-value"] == ["DATABASE_PASSWORD"]
    assert environment["ANTHROPIC_API_KEY"]
    assert environment["NO_PROXY"] == environment["no_proxy"] == "internal.test,127.0.0.1,localhost"

    environment = read_command_environment(run, "--upstream", service.url)
    assert {environment[name] for name in names} == {"user-value"}


def test_monitor_retains_no_count_problem_or_spool():
    content = "word " * 200_000
    add_fixture(content, 9)
    with monitor_server(Namespace(dir=None, port=0, upstream=None)) as (monitor, environment):
        scope, base_url = monitor._session.scope, environment.variables["ANTHROPIC_BASE_URL"]
        for _ in range(5):
            assert (post_count(base_url, content), post_count(base_url, "Missing")) == (9, None)
            monitor.poll()
        assert (scope.counts, scope.problems, scope.spool) == ([], [], None)
    assert monitor.totals == {"replayed": 5, "recorded": 0, "misses": 1, "errors": 0}


def test_signals_are_forwarded():
    command = [*TOKVCR, "run", "--", *PYTHON, SIGNAL_COUNTER]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        assert process.stdout.readline() == b"ready False\n"
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == b"interrupted\n"
        process.terminate()
    assert process.returncode == 7


def test_command_has_the_terminal_and_gets_one_interrupt():
    controller, terminal = pty.openpty()
    login = "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"
    command = [*PYTHON, login, *TOKVCR, "run", "--", *PYTHON, SIGNAL_COUNTER]
    with subprocess.Popen(command, stdin=terminal) as process, open(controller, "r+b", buffering=0) as stream:
        assert stream.readline() == b"ready True\r\n"
        stream.write(b"\x03")
        assert b"interrupted" in stream.readline()
        process.terminate()
        assert b"0 replayed" in stream.readline()
        assert process.wait() == 7
    os.close(terminal)


@pytest.mark.parametrize(("number", "has_miss"), [(signal.SIGINT, False), (signal.SIGTERM, True)])
def test_serve_prints_variables_and_logs_misses(number, has_miss, monkeypatch):
    add_fixture("Hello", 9)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "user-value")
    command = [*TOKVCR, "serve", *(["--json"] if has_miss else [])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            output = process.stdout.read1()
            if has_miss:
                base_url = json.loads(output)["env"]["ANTHROPIC_BASE_URL"]
                assert post_count(base_url, "Other") is None
                assert b"No fixture for this request" in process.stderr.readline()
            else:
                script = output + b'printf %s "$ANTHROPIC_BASE_URL$ANTHROPIC_AUTH_TOKEN"'
                base_url = subprocess.check_output(["sh"], input=script).decode()
            assert post_count(base_url, "Hello") == 9
        finally:
            process.send_signal(number)
        assert f"1 replayed, 0 recorded, {has_miss:d} missed" in process.stderr.read().decode()
    assert process.returncode == has_miss


def test_pruning_keeps_what_a_command_recorded_or_replayed(project):
    add_fixture("Replayed", 9)
    unused_key = add_fixture("Unused", 9)
    project.write("test_nothing.py", "def test_nothing(): pass")
    command = ("run", "--", *PYTHON, CLIENT)
    assert project.run_cli(*command, "Recorded", env=project.recording_env).ret == 0
    assert project.run_cli(*command, "Replayed").ret == 0

    project.replay("--tokvcr-prune").assert_outcomes(passed=1)

    assert not list(project.path.glob(f"fixtures/*{unused_key}*"))
    assert project.run_cli(*command, "Recorded", "Replayed").ret == 0


def test_pytest_as_the_command(project, service):
    project.write(
        "test_count.py",
        """
        import json, os, urllib.request, uuid

        def test_count(tokens):
            messages = [{"role": "user", "content": str(uuid.uuid4())}]
            body = {"model": "claude-sonnet-4-6", "messages": messages}
            url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages/count_tokens"
            count = json.load(urllib.request.urlopen(url, json.dumps(body).encode()))["input_tokens"]
            assert tokens.count(**body) == count
        """,
    )
    command = ("run", "--", sys.executable, "-m", "pytest", "-p", "tokvcr")

    assert project.run_cli(*command, env=project.recording_env).ret == 0
    (fixture,) = project.read_fixtures()
    assert len(service.counts) == 2
    assert (fixture["recorded_by"], fixture["normalized_tokens"] > 0) == ("external", True)

    result = project.run_cli(*command, "--tokvcr-refresh", env=project.recording_env)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*the replay server of another run*"])
    assert project.read_fixtures() == [fixture]
    assert project.run_cli(*command).ret == 0
