"""`tokvcr run`: runs a command against the replay server."""

import os
import shutil
import signal
import subprocess
import sys
from argparse import Namespace
from contextlib import suppress

from tokvcr.cli import console
from tokvcr.cli.serve import POLL_INTERVAL_SECONDS, ServerMonitor, handle_signals, monitor_server
from tokvcr.errors import SettingsError

# As in a POSIX shell.
_EXIT_NOT_EXECUTABLE, _EXIT_NOT_FOUND, _EXIT_SIGNAL_OFFSET = 126, 127, 128
_FORWARDED_SIGNALS = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def run_run(options: Namespace) -> int:
    command = options.arguments[1:] if options.arguments[:1] == ["--"] else options.arguments
    if not command:
        raise SettingsError("COMMAND is missing. Pass it after --, as in: tokvcr run -- npm test")
    with monitor_server(options) as (monitor, environment):
        # `which` also finds a script such as `npm.cmd` on Windows.
        program = shutil.which(command[0]) or command[0]
        try:
            exit_code = _run_command([program, *command[1:]], environment.apply_to(os.environ), monitor)
        except OSError as error:
            message = f"Cannot run COMMAND {command[0]!r}: {error.strerror}. Check its permissions and PATH."
            console.print_error(message, as_json=options.json)
            return _EXIT_NOT_FOUND if isinstance(error, FileNotFoundError) else _EXIT_NOT_EXECUTABLE
    monitor.print_summary(as_json=options.json)
    return exit_code or (console.EXIT_FAILED if monitor.has_failed else console.EXIT_OK)


def _run_command(command: list[str], environment: dict[str, str], monitor: ServerMonitor) -> int:
    # Queued, so that a signal that arrives while the process starts is forwarded too.
    pending_signals: list[int] = []
    numbers = [getattr(signal, name) for name in _FORWARDED_SIGNALS if hasattr(signal, name)]
    # The command must inherit an ignored signal, as under `nohup`.
    numbers = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    with (
        handle_signals(numbers, pending_signals.append),
        subprocess.Popen(command, env=environment) as process,
    ):
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_INTERVAL_SECONDS)
            while pending_signals:
                if not _is_sent_by_terminal(number := pending_signals.pop(0)):
                    process.send_signal(number)
            monitor.poll()
    return process.returncode if process.returncode >= 0 else _EXIT_SIGNAL_OFFSET - process.returncode


def _is_sent_by_terminal(number: int) -> bool:
    """A terminal signals its whole foreground group. Many programs skip their cleanup at a second SIGINT."""
    if sys.platform == "win32":
        return number == signal.SIGINT
    if number in (signal.SIGINT, signal.SIGQUIT):
        with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
