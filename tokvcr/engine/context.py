"""The data of a run: its options, and the scope of each test."""

from collections import defaultdict
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tokvcr.core.results import BaselineRow
    from tokvcr.engine.measurement import CountEntry
    from tokvcr.engine.tracked_request import TrackedRequest


class Role(Enum):
    """What created a session."""

    PYTEST = auto()
    # `use()`, or `estimate()` outside any session.
    API = auto()
    CLI = auto()
    # A process that inherited `TOKVCR_RUN`. A forked process keeps the role of its parent.
    CHILD = auto()


class RunOptions(NamedTuple):
    role: Role
    is_recording: bool = False
    refresh: bool = False
    accept: bool = False
    # `--tokvcr-track`. In a child process, whether its parent was tracking.
    track: bool = False
    # Retain every count until the run ends, for the upgrade preview.
    retains_counts: bool = False
    basetemp: str | None = None
    # Where pytest was started, or `None` outside a pytest run and its child processes.
    invocation_directory: Path | None = None


class Scope:
    """The state of one test or, if `test` is empty, of everything outside a test."""

    # Positive while a fixture that outlives the test is being set up or torn down.
    shared_fixture_depth = 0
    is_closed = False
    # The marker's argument. `None` leaves it to the run.
    track: bool | None = None
    cassettes: tuple[str, ...] = ()
    # Of request snapshots.
    retained_bytes = 0
    spool: IO[bytes] | None = None

    def __init__(self, test: str = "", *, enabled: bool = True, errors: bool = False) -> None:
        self.test = test
        # The marker's arguments.
        self.enabled, self.errors = enabled, errors
        self.counts: list[CountEntry] = []
        # Generation requests that await the test's check. A `watch()` block has measured each `CountEntry`.
        self.tracked: list[TrackedRequest | CountEntry] = []
        # The measured generation requests, tracked or watched, in the order sent.
        self.generations: list[CountEntry] = []
        # The number of requests that tracking does not check, by reason.
        self.untracked: defaultdict[str, int] = defaultdict(int)
        # (kind, message) pairs. The first `reported` have already failed a phase of the test.
        self.problems: list[tuple[str, str]] = []
        self.reported = 0
        self.baselines: dict[tuple[str, str], BaselineRow] = {}
        # Excludes the keys of shared pytest fixtures.
        self.used_keys: set[str] = set()
        # (check id, message) pairs. A message of `None` marks that check's failure as expected.
        self.failed_checks: list[tuple[str, str | None]] = []
        # Called with the test's outcome: "passed", "failed", "xfailed" or "skipped".
        self.outcome_callbacks: list[Callable[[str], None]] = []
