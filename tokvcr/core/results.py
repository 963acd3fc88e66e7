"""The results of a run as plain data. These structs are also the schema of the JSON report."""

from typing import Literal

from msgspec import Struct, field

VERSION = 1

type Source = Literal["api", "usage", "converted", "fallback", "estimate"]


class CountRow(Struct, omit_defaults=True, kw_only=True):
    """One request of one test. `test` is empty outside a test; an unanchored estimate has no `key`."""

    test: str
    key: str
    tokens: int
    model: str
    backend: str
    source: Source = "api"
    custom_endpoint: bool = False
    recorded: bool = False
    calls: int = 1
    budget: int | None = None
    breakdown: dict[str, int] | None = None
    window: int | None = None
    usd_per_thousand: float | None = None


class BaselineRow(Struct, omit_defaults=True, kw_only=True):
    """A baseline and the current count. `before` is `None` if it is new, `after` if it was removed."""

    test: str
    name: str
    change: Literal["new", "grown", "shrunk", "same", "removed"]
    before: int | None
    after: int | None
    model: str
    backend: str
    keys: list[str] = []
    model_before: str | None = None
    backend_before: str | None = None
    # "prompt", "model", "prompt and model" or "provider".
    cause: str | None = None
    failed: bool = False
    saved: bool = False
    # The token difference attributed to masked values.
    allowance: int = 0
    source: Source = "api"
    custom_endpoint: bool = False
    # Lines that start with "@" (a field's name), "-", "+" or " ".
    diff: list[str] = []
    usd_per_thousand_before: float | None = None
    usd_per_thousand_after: float | None = None


class UpgradeRow(Struct, omit_defaults=True, kw_only=True):
    """A request counted on two models. `after` is `None` if `refusal` is set."""

    test: str
    key: str
    backend: str
    model_before: str
    model_after: str
    before: int
    after: int | None
    calls: int = 1
    refusal: str | None = None
    # Short phrases: an exceeded budget, a window overflow, a prefix that crosses the cache minimum.
    flags: list[str] = []
    # The changes made so that the new model accepts the request.
    notes: list[str] = []
    failed: bool = False
    source: Source = "api"
    custom_endpoint: bool = False
    usd_per_thousand_before: float | None = None
    usd_per_thousand_after: float | None = None


class DriftRow(Struct, omit_defaults=True, kw_only=True):
    """A fixture whose response changed on refresh. A count is `None` for an error response."""

    test: str
    key: str
    model: str
    backend: str
    before: int | None
    after: int | None
    allowance: int = 0
    # False when the difference is within the allowance.
    rewritten: bool = True
    custom_endpoint: bool = False


class Problem(Struct, omit_defaults=True, kw_only=True):
    """A miss, or another failure to count. `message` may be multiline; its first line is a summary."""

    test: str
    kind: Literal["miss", "failure"]
    message: str


class RunCoverage(Struct, omit_defaults=True, kw_only=True):
    """The tests and store entries that a run covered: the input to pruning."""

    # Every test that was collected, selected or not, and those whose every phase passed.
    collected: list[str] = []
    passed: list[str] = []
    # Files and classes that were collected, and those that were skipped or failed at collection.
    complete: list[str] = []
    incomplete: list[str] = []
    # Whether collection covered the whole suite, with no path argument or other filter.
    whole_suite: bool = False
    keys: list[str] = []
    # The labels of the baselines that were checked.
    baselines: list[str] = []
    # Tests that were skipped or xfailed.
    skipped: list[str] = []
    # Every fixture that existed for the run. Any other key is newer than the run, and is not pruned.
    stored_keys: list[str] | None = None
    # The only field in a run that spans several projects. Keyed by path from their common parent.
    projects: dict[str, RunCoverage] = {}


class CacheTurn(Struct, omit_defaults=True, kw_only=True):
    """The simulated use of the prompt cache by one request. `output_tokens` is from recorded usage."""

    read_tokens: int
    write_tokens: int
    uncached_tokens: int
    output_tokens: int | None = None


class CacheRow(Struct, omit_defaults=True, kw_only=True):
    """The generation requests of one test, in the order sent. `usd` is the cost of one run of the test."""

    test: str
    turns: list[CacheTurn]
    usd: float | None = None


class Report(Struct, kw_only=True):
    version: int = VERSION
    counts: list[CountRow] = []
    baselines: list[BaselineRow] = []
    upgrades: list[UpgradeRow] = []
    drifts: list[DriftRow] = []
    problems: list[Problem] = []
    cache: list[CacheRow] = []
    # Set only after a complete, passing run. `pruned` is true if they were deleted.
    unused_fixtures: list[str] = []
    unused_baselines: list[str] = []
    pruned: bool = False
    # Messages about the whole run.
    notes: list[str] = []
    # The number of generation requests that tracking could not count, by reason.
    untracked: dict[str, int] = {}
    # A step at the end of the run failed, such as saving baselines. `notes` has the reason.
    failed: bool = False
    usage: RunCoverage = field(default_factory=RunCoverage)
