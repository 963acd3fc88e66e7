"""The pytest items of `[tool.tokvcr.context]`: a baseline check for each file and server, and the budget."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from tokvcr.budget import Budget
from tokvcr.checks.limits import describe_missing_setting, resolve_limit
from tokvcr.config.settings import ContextSettings
from tokvcr.engine.exchange import register_count
from tokvcr.engine.measurement import CountEntry
from tokvcr.engine.outcomes import register_failure
from tokvcr.engine.session import Session
from tokvcr.errors import TokvcrError
from tokvcr.redaction.secrets import redact_output
from tokvcr.sources.claude_code import discover_items
from tokvcr.sources.files import load_files
from tokvcr.sources.items import ContextItem
from tokvcr.sources.mcp import load_server
from tokvcr.sources.measure import count_item, measure_item
from tokvcr.text.display import sanitize_text

_MAX_LISTED_ITEMS = 5


@dataclass
class _Source:
    """The items of one file or server, and the error messages from loading them."""

    items: list[ContextItem] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class ContextFile(pytest.File):
    def __init__(self, *, project_session: Session, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._project_session = project_session
        # By check name. A server is added when a check first needs it, so that collection starts none.
        self._sources: dict[str, _Source] = {}
        self._server_names: dict[str, str] = {}

    @property
    def _context(self) -> ContextSettings:
        context = self._project_session.settings.context
        assert context is not None
        return context

    def collect(self) -> Iterator[pytest.Item]:
        self._sources = _load_file_sources(self.path.parent, self._context)
        self._server_names = {f"mcp[{name}]": name for name in self._context.mcp}
        for name in (*self._sources, *self._server_names):
            yield ContextCheck.from_parent(self, name=name, run_check=partial(self._check_source, name))
        if (budget := self._context.budget) is not None:
            run_check = partial(self._check_budget, Budget.parse(budget))
            yield ContextCheck.from_parent(self, name="budget", run_check=run_check)

    def _get_source(self, name: str) -> _Source:
        if name not in self._sources:
            session, server_name, source = self._project_session, self._server_names[name], _Source()
            try:
                source.items = load_server(
                    server_name,
                    self._context.mcp[server_name],
                    session.settings,
                    is_recording=session.options.is_recording,
                )
            except TokvcrError as error:
                source.problems.append(str(error))
            self._sources[name] = source
        return self._sources[name]

    def _check_source(self, name: str) -> list[str]:
        source = self._get_source(name)
        return source.problems or list(_check_baselines(self._project_session, source.items))

    def _check_budget(self, budget: Budget) -> list[str]:
        sources = {name: self._get_source(name) for name in (*self._sources, *self._server_names)}
        items = [item for source in sources.values() for item in source.items if item.always_loaded]
        if items and (failure := _check_total(self._project_session, items, budget)):
            return [failure]
        if failed_names := [name for name, source in sources.items() if source.problems]:
            pytest.skip(f"the total is incomplete, because {', '.join(failed_names)} failed to load")
        return []


class ContextCheck(pytest.Item):
    """`run_check` returns the failure messages."""

    def __init__(self, *, run_check: Callable[[], list[str]], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._run_check = run_check

    def runtest(self) -> None:
        if failures := self._run_check():
            raise register_failure(sanitize_text(redact_output("\n\n".join(failures))))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if excinfo.errisinstance((AssertionError, TokvcrError)):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _load_file_sources(directory: Path, context: ContextSettings) -> dict[str, _Source]:
    """Return the sources by check name. A file that is selected twice keeps its first items."""
    loaders = {"claude_code": partial(discover_items, directory)} if context.claude_code else {}
    loaders |= {f"glob[{pattern}]": partial(load_files, directory, [pattern]) for pattern in context.files}
    sources: dict[str, _Source] = {}
    for loader_name, load_items in loaders.items():
        items, problems = load_items()
        loaded: defaultdict[str, _Source] = defaultdict(_Source)
        for item in items:
            loaded[f"file[{item.owner}]"].items.append(item)
        for problem in problems:
            # A problem starts with the path of its file, or with the name of the setting.
            path = problem.partition(": ")[0]
            loaded[loader_name if path == "files" else f"file[{path}]"].problems.append(problem)
        # A personal file is not committed, so its baseline would be an orphan in every other checkout.
        for name in [name for name in loaded if name.endswith("CLAUDE.local.md]")]:
            del loaded[name]
        if not loaded and loader_name == "claude_code":
            loaded[loader_name].problems.append(
                f"claude_code = true, but {directory} has no instruction file, rule, skill or subagent. "
                "Add one, or remove the setting."
            )
        sources = loaded | sources
    return dict(sorted(sources.items()))


def _count_together(session: Session, items: Sequence[ContextItem]) -> CountEntry:
    """Count `items` in one request, so that the request overhead is included only once."""
    combined = items[0]._replace(
        text="\n\n".join(item.text for item in items if item.text),
        tools=tuple(tool for item in items for tool in item.tools),
    )
    return register_count(session, session.scope, measure_item(session, combined))


def _check_baselines(session: Session, items: Sequence[ContextItem]) -> Iterator[str]:
    # Separate baselines, so that a shorter skill body cannot offset a longer description.
    for name, always_loaded in (("", True), ("on demand", False)):
        if selected := [item for item in items if item.always_loaded == always_loaded]:
            entries = [_count_together(session, selected)]
            if failure := session.baseline_checker.check_baseline(entries, name, None, inexact=True):
                yield failure


def _check_total(session: Session, items: Sequence[ContextItem], budget: Budget) -> str | None:
    """Check the total that `tokvcr context` prints. Return the failure message, or `None` if it passes."""
    entry = _count_together(session, items)
    if (limit := resolve_limit(session.effective_settings, entry.measurement, budget)) is None:
        return describe_missing_setting(entry.measurement, "context window", "window")
    counts = [count_item(session, item) for item in items]
    sizes = [(count.tokens, item.name) for count, item in zip(counts, items, strict=True)]
    is_exact = all(count.is_exact for count in counts)
    total = sum(tokens for tokens, _ in sizes)
    # Reports and the upgrade preview compare the whole request, so their limit includes its overhead.
    entry.budget = max(limit + entry.measurement.tokens - total, 1)
    entry.budgets = (Budget.parse(entry.budget),)
    if total <= limit:
        return None
    summary = (
        f"The always-loaded context has {total:,} tokens{'' if is_exact else ' (estimate)'}, which is "
        f"{total - limit:,} over the budget of {limit:,}. Shorten an item, or raise `budget`. Largest items:"
    )
    largest = sorted(sizes, reverse=True)[:_MAX_LISTED_ITEMS]
    return "\n".join((summary, *(f"  {tokens:>7,}  {name}" for tokens, name in largest)))
