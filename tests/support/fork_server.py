"""Starts Python processes by forking one that has already imported pytest and the SDKs.

Importing anthropic takes about 2 seconds, which would otherwise dominate every end-to-end test. A forked
pytest forks its xdist workers in the same way. tokvcr is preloaded too, unless `preloads_tokvcr` is false.
"""

import atexit
import gc
import importlib
import importlib.metadata
import inspect
import json
import os
import pkgutil
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

PRELOADED_MODULES = (
    *("anthropic", "anthropic.resources.messages", "boto3", "httpcore2", "encodings.idna"),
    *("filelock", "genai_prices.data", "msgspec", "tomllib", "statistics"),
    *("pytest", "execnet", "pdb", "unittest", "_pytest._argcomplete", "faulthandler"),
)
TIMEOUT_SECONDS = 300
# The interpreter reads these at start-up, so a fork can change only those in `_RUNTIME_VARIABLES`.
_STARTUP_PREFIXES = ("PYTHON", "LANG", "LC_", "LD_")
_RUNTIME_VARIABLES = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")


class ForkedProcess:
    """A child of the server at `address`, with `descriptors` as its stdin, stdout and stderr."""

    def __init__(self, address, request, descriptors):
        self._exit_code = None
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(address)
            socket.send_fds(connection, [b"\0"], descriptors)
            connection.sendall(f"{json.dumps(request, default=os.fspath)}\n".encode())
            self._responses = connection.makefile()
        self.pid = int(self._responses.readline())

    def wait(self):
        if self._exit_code is None:
            with self._responses:
                self._exit_code = int(self._responses.readline())
        return self._exit_code

    def kill(self):
        if self._exit_code is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


def run_forked(arguments, *, directory, environment, stdin, preloads_tokvcr):
    """Equivalent to `subprocess.run([sys.executable, *arguments], capture_output=True)`."""
    # The first entry of PYTHONPATH has the network guard, which the server installs at start-up.
    address = _start_server(
        get_startup_variables(environment), environment["PYTHONPATH"].split(os.pathsep)[0]
    )
    readers, writers = zip(os.pipe(), os.pipe(), strict=True)
    with tempfile.TemporaryFile(buffering=0) as stdin_file:
        stdin_file.write(stdin)
        stdin_file.seek(0)
        request = [arguments, directory, environment, preloads_tokvcr]
        process = ForkedProcess(address, request, [stdin_file.fileno(), *writers])
    for descriptor in writers:
        os.close(descriptor)
    with ThreadPoolExecutor(2) as executor:
        outputs = executor.map(_read_descriptor, readers)
        try:
            exit_code = process.wait()
        finally:
            process.kill()
    if exit_code == -signal.SIGALRM:
        raise subprocess.TimeoutExpired(arguments, TIMEOUT_SECONDS)
    return subprocess.CompletedProcess(arguments, exit_code, *outputs)


def get_startup_variables(environment):
    return frozenset(
        (name, value)
        for name, value in environment.items()
        if name.startswith(_STARTUP_PREFIXES) and name not in _RUNTIME_VARIABLES
    )


def _read_descriptor(descriptor):
    with open(descriptor, "rb") as stream:
        return stream.read()


@cache
def _start_server(variables, guard_directory):
    directory = tempfile.mkdtemp(prefix="fork-server-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    pth_file = Path(__file__).parents[2] / "tokvcr.pth"
    with socket.create_server(os.path.join(directory, "socket"), family=socket.AF_UNIX) as listener:
        # With -c, so that tokvcr does not take the outermost stack frame for a user's script.
        server = subprocess.Popen(
            [sys.executable, "-c", Path(__file__).read_text(), str(listener.fileno()), pth_file],
            env={**dict(variables), "PYTHONPATH": guard_directory, "TOKVCR_RUN": ""},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
        )
        atexit.register(server.communicate)
        return listener.getsockname()


def _serve_requests(listener):
    """Fork for each request until stdin closes. Return the request, in the child only."""
    connections = {}

    def send_exit_codes(*_):
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                with suppress(OSError), connections.pop(child[0]) as connection:
                    connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(child[1]))

    signal.signal(signal.SIGCHLD, send_exit_codes)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        descriptors = socket.recv_fds(connection, 1, 3)[1]
        with connection.makefile() as stream:
            request = json.loads(stream.readline())
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        process_id = os.fork()
        connections[process_id] = connection
        if process_id == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (listener, *connections.values()):
                inherited.close()
            for target, descriptor in enumerate(descriptors):
                os.dup2(descriptor, target)
        else:
            connection.sendall(b"%d\n" % process_id)
        for descriptor in descriptors:
            os.close(descriptor)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        if process_id == 0:
            return request
    os._exit(0)


def _patch_xdist_workers(address, preloads_tokvcr):
    from execnet.gateway_io import Popen2IO, Popen2IOMaster

    def start_worker(self, arguments, execmodel):
        (stdin_reader, stdin_writer), (stdout_reader, stdout_writer) = os.pipe(), os.pipe()
        request = [arguments[-2:], os.getcwd(), dict(os.environ), preloads_tokvcr]
        self.popen = ForkedProcess(address, request, [stdin_reader, stdout_writer, 2])
        os.close(stdin_reader)
        os.close(stdout_writer)
        Popen2IO.__init__(self, os.fdopen(stdin_writer, "wb"), os.fdopen(stdout_reader, "rb"), execmodel)

    Popen2IOMaster.__init__ = start_worker


def _configure_process(directory, environment, preloads_tokvcr):
    signal.alarm(TIMEOUT_SECONDS)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    # The server's stream objects have cached whether its own descriptors are seekable.
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)
    sys.dont_write_bytecode = bool(environment.get("PYTHONDONTWRITEBYTECODE"))
    sys.path[:1] = environment["PYTHONPATH"].split(os.pathsep)
    if preloads_tokvcr:
        # The package stores the working directory when it is imported.
        importlib.reload(sys.modules["tokvcr"])
    else:
        for module_name in [name for name in sys.modules if name.partition(".")[0] == "tokvcr"]:
            del sys.modules[module_name]
    exec(Path(sys.argv[2]).read_text(), {})


def _run_program(arguments):
    """Run `-m MODULE`, `-c CODE` or a script as `__main__`."""
    sys.orig_argv = [sys.executable, *arguments]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    match arguments:
        case ["-m", module_name, *rest]:
            sys.path.insert(0, os.getcwd())
            sys.argv = ["-m", *rest]
            runpy._run_module_as_main(module_name)
        case ["-c", code, *rest]:
            sys.path.insert(0, "")
            sys.argv = ["-c", *rest]
            exec(code, vars(main))
        case [script, *_]:
            main.__file__ = os.path.abspath(script)
            sys.path.insert(0, os.path.dirname(main.__file__))
            sys.argv = arguments
            exec(compile(Path(script).read_bytes(), main.__file__, "exec"), vars(main))


def _get_exit_code(arguments):
    try:
        _run_program(arguments)
    except SystemExit as error:
        if not isinstance(error.code, int | None):
            print(error.code, file=sys.stderr)
            return 1
        return error.code or 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
        return 1
    return 0


def _exit_process(exit_code):
    """Shut down as the interpreter does, but without deallocating modules, which copies every shared page."""
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(exit_code)


def _preload_modules():
    for module_name in PRELOADED_MODULES:
        importlib.import_module(module_name)
    for plugin_name in importlib.import_module("_pytest.config").default_plugins:
        importlib.import_module(f"_pytest.{plugin_name}")
    for module in pkgutil.walk_packages(importlib.import_module("tokvcr").__path__, "tokvcr."):
        if module.name != "tokvcr.__main__":
            importlib.import_module(module.name)


def _warm_caches():
    """Fill the caches that are slow to build and do not depend on the project or the environment."""
    import ctok

    from tokvcr.models.catalog import get_listed_rates

    for version in ("3.0", "4.7", "4.8"):
        ctok.token_count("Hello", version)
    get_listed_rates("claude-sonnet-4-6", "direct")
    # For the first failure, pytest makes `inspect` resolve the path of every imported module.
    inspect.getmodule(None, "unknown.py")


def _cache_entry_points():
    """pytest reads the entry points of every installed distribution, once for each `-p` option."""
    distribution_type = importlib.metadata.PathDistribution
    entry_points = {dist._path: dist.entry_points for dist in importlib.metadata.distributions()}
    read_entry_points = distribution_type.entry_points.fget
    distribution_type.entry_points = property(
        lambda self: entry_points[self._path] if self._path in entry_points else read_entry_points(self)
    )


def main():
    del sys.path[0]
    listener = socket.socket(fileno=int(sys.argv[1]))
    address = listener.getsockname()
    gc.disable()
    _preload_modules()
    _warm_caches()
    _cache_entry_points()
    gc.freeze()
    gc.enable()
    arguments, directory, environment, preloads_tokvcr = _serve_requests(listener)
    _patch_xdist_workers(address, preloads_tokvcr)
    _configure_process(directory, environment, preloads_tokvcr)
    _exit_process(_get_exit_code(arguments))


if __name__ == "__main__":
    main()
