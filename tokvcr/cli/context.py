"""`tokvcr context`: counts what an agent loads before the first user message, and what it loads on demand."""

import os
import re
import shlex
from argparse import Namespace
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from tokvcr.bootstrap.sessions import create_cli_session
from tokvcr.checks.limits import get_known_window
from tokvcr.cli import console
from tokvcr.cli.count import close_session, describe_estimates
from tokvcr.cli.project import resolve_path
from tokvcr.config.settings import ContextSettings, load_settings, normalize_arn
from tokvcr.engine.breakdown import get_estimate_method
from tokvcr.engine.session import Session
from tokvcr.errors import RecordingError, SettingsError, TokvcrError
from tokvcr.models.backends import select_backend
from tokvcr.patching.import_hooks import install_import_hooks
from tokvcr.reports import terminal
from tokvcr.sources import claude_code, measure
from tokvcr.sources.files import load_files
from tokvcr.sources.items import ContextItem
from tokvcr.sources.mcp import load_server
from tokvcr.text import numbers
from tokvcr.text.display import sanitize_line

_SKILL_LISTING_SHARE = 0.01
_SERVER_REFERENCE = re.compile(r"https?://.*|[\w.]+:[\w.]+")


class _Row(Struct, kw_only=True):
    kind: str
    name: str
    tokens: int
    source: str
    estimate_method: str | None
    always_loaded: bool
    owner: str
    custom_endpoint: bool
    notes: list[str]


class _Summary(Struct, kw_only=True):
    model: str
    backend: str
    window: int | None = None
    items: list[_Row] = []
    total: int = 0
    on_demand_total: int = 0
    servers_not_started: list[str] = []
    warnings: list[str] = []
    errors: list[str] = []


def run_context(options: Namespace) -> int:
    directory = resolve_path(options.directory)
    if not directory.is_dir():
        raise SettingsError(f"DIRECTORY={options.directory!r} is not a directory. Pass the project's root.")
    settings = load_settings(directory)
    if options.dir is not None:
        settings = settings._replace(dir=resolve_path(options.dir))
    context = settings.context or ContextSettings(claude_code=True)
    servers = {**context.mcp, **dict(map(_parse_server_option, options.mcp))}
    model = options.model or settings.model or measure.DEFAULT_MODEL
    summary = _Summary(model=normalize_arn(model), backend=select_backend(settings, model))

    items, summary.errors = load_files(settings.project_directory or settings.root, context.files)
    if context.claude_code or options.home:
        discovered_items, problems = claude_code.discover_items(directory, include_home=options.home)
        owners = {item.owner for item in discovered_items}
        items = discovered_items + [item for item in items if item.owner not in owners]
        server_names, config_problems = claude_code.find_server_names(directory)
        summary.servers_not_started = [name for name in server_names if name not in servers]
        summary.errors += problems + config_problems

    session = create_cli_session(settings)
    if session.options.is_recording:
        install_import_hooks()
    try:
        for name, spec in servers.items():
            try:
                items += load_server(name, spec, session.settings, is_recording=session.options.is_recording)
            except TokvcrError as error:
                summary.errors.append(str(error))
        _count_items(session, items, model, summary)
    finally:
        close_session(session)
    _summarize_rows(summary)

    console.print_result(msgspec.to_builtins(summary), _render_summary(summary), as_json=options.json)
    for message in summary.errors:
        console.print_error(message)
    return console.EXIT_BAD_INPUT if summary.errors else console.EXIT_OK


def _parse_server_option(option: str) -> tuple[str, str | list[str]]:
    """Convert `NAME=SERVER` to an entry of the `mcp` setting."""
    name, _, target = option.partition("=")
    if not re.fullmatch(r"[\w .-]+", name) or not target.strip():
        raise SettingsError(f"--mcp={option!r} is not NAME=SERVER. Pass one such as shop=shop.server:mcp.")
    if _SERVER_REFERENCE.fullmatch(target):
        return name, target
    if target.lower().endswith(".json") and (os.path.exists(target) or " " not in target):
        return name, os.path.abspath(target)
    try:
        return name, shlex.split(target)
    except ValueError as error:
        raise SettingsError(f"--mcp={option!r} is not a valid command ({error}). Fix its quoting.") from None


def _count_items(session: Session, items: list[ContextItem], model: str, summary: _Summary) -> None:
    for item in console.track_progress(items, "Counting"):
        try:
            measurement, tokens, is_exact = measure.count_item(session, item, model)
        except (ValueError, TokvcrError) as error:
            summary.errors.append(f"{item.kind} {sanitize_line(item.name)}: {error}")
            # Each later item would fail with the same error.
            if isinstance(error, RecordingError):
                return
            continue
        summary.window = get_known_window(session.effective_settings, measurement)
        row = _Row(
            kind=item.kind,
            name=item.name,
            tokens=tokens,
            source=measurement.source if is_exact else "estimate",
            estimate_method=None if is_exact else get_estimate_method(session, measurement),
            always_loaded=item.always_loaded,
            owner=item.owner,
            custom_endpoint=measurement.is_from_custom_endpoint,
            notes=list(item.notes),
        )
        summary.items.append(row)


def _summarize_rows(summary: _Summary) -> None:
    rows = summary.items
    rows.sort(key=lambda row: (not row.always_loaded, -row.tokens, row.name))
    summary.total = sum(row.tokens for row in rows if row.always_loaded)
    summary.on_demand_total = sum(row.tokens for row in rows) - summary.total
    listing_tokens = sum(row.tokens for row in rows if row.kind == "skill" and row.always_loaded)
    if summary.window and listing_tokens > summary.window * _SKILL_LISTING_SHARE:
        summary.warnings.append(
            f"The skill listing is {listing_tokens:,} tokens, which exceeds 1% of the window "
            f"({summary.window * _SKILL_LISTING_SHARE:,.0f}). Claude Code will shorten or drop descriptions."
        )


def _render_summary(summary: _Summary) -> Iterator[terminal.Line]:
    if summary.items:
        yield from _render_table(summary)
    elif not summary.errors:
        yield "Found no CLAUDE.md, AGENTS.md, rule, skill or subagent.", None
    for name in summary.servers_not_started:
        remedy = "To count it, name it in [tool.tokvcr.context.mcp] or with --mcp."
        yield f"MCP server {name!r} in .mcp.json was not started. {remedy}", "yellow"
    yield from ((warning, "yellow") for warning in summary.warnings)
    yield from describe_estimates((summary.backend, row.estimate_method) for row in summary.items)


def _render_table(summary: _Summary) -> Iterator[terminal.Line]:
    window = summary.window
    header, *lines = terminal.format_table(
        ("Tokens", "Window", "Source", "Kind", "Name"),
        [_format_cells(row, window) for row in summary.items],
        ("Tokens", "Window"),
        omit_empty_columns=True,
    )
    yield sanitize_line(summary.model) + (f", window of {window:,} tokens" if window else ""), None
    yield "", None
    yield header, "bold"
    rows = list(zip(summary.items, lines, strict=True))
    sections = ((True, "Always loaded", summary.total), (False, "On demand", summary.on_demand_total))
    for always_loaded, title, total in sections:
        section = [(row, line) for row, line in rows if row.always_loaded == always_loaded]
        if not section:
            continue
        share = f", {_format_window_share(total, window)} of the window" if window else ""
        yield f"{title}: {numbers.format_quantity(total, 'token')}{share}", "bold"
        for row, line in section:
            yield line, None
            yield from ((f"    {sanitize_line(note)}", "yellow") for note in row.notes)
        yield "", None


def _format_cells(row: _Row, window: int | None) -> tuple[str, ...]:
    source = row.source + (" [custom endpoint]" if row.custom_endpoint else "")
    return f"{row.tokens:,}", _format_window_share(row.tokens, window), source, row.kind, row.name


def _format_window_share(tokens: int, window: int | None) -> str:
    # The precision is fixed, so that the decimal points of a column align.
    if window is None:
        return ""
    return "<0.01%" if 0 < tokens / window < 0.0001 else f"{tokens / window:.2%}"
