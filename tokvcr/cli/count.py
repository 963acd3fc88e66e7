"""`tokvcr count`: replays a fixture, records one if FORCE_VCR is set, or else estimates."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from tokvcr import state
from tokvcr.bootstrap.sessions import create_cli_session
from tokvcr.budget import Budget
from tokvcr.checks.limits import describe_missing_setting, get_known_window
from tokvcr.checks.pruning import pin_fixtures
from tokvcr.cli import console
from tokvcr.cli.inputs import Input, parse_input, read_content
from tokvcr.cli.project import load_project_settings
from tokvcr.config.settings import normalize_arn
from tokvcr.core.registry import get_provider, parse_arguments
from tokvcr.core.request import Body, CountRequest
from tokvcr.engine.breakdown import get_estimate_method
from tokvcr.engine.counter import Counter
from tokvcr.engine.measurement import Measurement
from tokvcr.engine.session import Session
from tokvcr.errors import FixtureMiss, RecordingError, RequestError, SettingsError, TokvcrError
from tokvcr.models.backends import select_backend
from tokvcr.models.prices import compute_price
from tokvcr.patching.import_hooks import install_import_hooks
from tokvcr.reports import terminal
from tokvcr.text import numbers
from tokvcr.text.display import sanitize_line

_NUMERIC_COLUMNS = ("Tokens", "Change", "Max", "Window", "$/1k calls")


class _Row(Struct, kw_only=True):
    file: str
    kind: str
    model: str
    backend: str
    tokens: int
    source: str
    estimate_method: str | None
    custom_endpoint: bool
    recorded: bool
    key: str | None
    window: int | None
    usd_per_thousand: float | None
    notes: list[str]
    max: int | None = None
    verdict: Literal["within", "over", "unproven"] | None = None

    @property
    def failed(self) -> bool:
        return self.verdict in ("over", "unproven")


def run_count(options: Namespace) -> int:
    try:
        budget = None if options.max is None else Budget.parse(options.max)
    except ValueError as error:
        raise SettingsError(f"--max: {error}") from None
    session = create_cli_session(load_project_settings(options))
    if session.options.is_recording:
        # Recording verifies the request that reaches the network layer, which needs the patches.
        install_import_hooks()

    def get_backend_name(model: str | None) -> str:
        return options.backend or select_backend(session.settings, model)

    rows: list[_Row] = []
    errors: list[dict[str, str]] = []
    try:
        for name in console.track_progress(dict.fromkeys(options.files), "Counting"):
            try:
                content = read_content(name)
                for model in dict.fromkeys(options.model) or [None]:
                    file = parse_input(name, content, model, get_backend_name, as_text=options.text)
                    rows.append(_count_input(session, file, model, budget, options))
            except (OSError, ValueError, TokvcrError) as error:
                cause = f"{error.strerror}." if isinstance(error, OSError) else str(error)
                errors.append({"file": name, "message": cause})
                # Each later file would fail with the same error.
                if isinstance(error, RecordingError):
                    break
    finally:
        close_session(session)

    if options.json:
        console.print_json({"counts": msgspec.to_builtins(rows), "errors": errors})
    elif rows:
        console.print_lines(_render_rows(rows))
    for failure in errors:
        console.print_error(f"{sanitize_line(failure['file'])}: {failure['message']}")
    if errors:
        return console.EXIT_BAD_INPUT
    return console.EXIT_FAILED if any(row.failed for row in rows) else console.EXIT_OK


def _count_input(
    session: Session, file: Input, model: str | None, budget: Budget | None, options: Namespace
) -> _Row:
    request, notes = _build_request(session, file.arguments, model, file.backend)
    count = _measure_request(session, request)
    price = compute_price(count.model, count.backend, session.effective_settings, count.tokens, calls=1000)
    row = _Row(
        file=file.name,
        kind=file.kind,
        model=normalize_arn(count.model),
        backend=count.backend,
        tokens=count.tokens,
        source=count.source,
        estimate_method=get_estimate_method(session, count) if count.source == "estimate" else None,
        custom_endpoint=count.is_from_custom_endpoint,
        recorded=count.recorded,
        key=count.key or None,
        window=get_known_window(session.effective_settings, count),
        usd_per_thousand=None if price is None else float(price),
        notes=notes,
    )
    if budget:
        if budget.share is not None and row.window is None:
            raise RequestError(describe_missing_setting(count, "context window", "window"))
        row.max = budget.limit(row.window)
        is_conclusive = count.is_exact or options.allow_estimate
        row.verdict = "over" if row.tokens > row.max else "within" if is_conclusive else "unproven"
    return row


def _build_request(
    session: Session, arguments: Body, model: str | None, backend: str
) -> tuple[CountRequest, list[str]]:
    """Return the request for `model`, and a note for each option that was translated for it."""
    settings, original_model = session.settings, arguments.get("model")
    if not (model or original_model or settings.model):
        raise RequestError("no model is set. Pass --model, or set `model` under [tool.tokvcr].")
    request = parse_arguments(
        settings, backend, None, {"messages": ..., **arguments, "model": model or original_model}
    )
    if original_model and model and model != original_model:
        return get_provider(request.backend).adapt_request(request, settings.resolve_model(model))
    return request, []


def _measure_request(session: Session, request: CountRequest) -> Measurement:
    counter = Counter(session, session.scope, uncountable_remedy="Remove it, or put its content inline.")
    with suppress(FixtureMiss):
        return counter.measure_generation(request)
    try:
        return counter.estimate_generation(request)
    except RequestError as error:
        raise RequestError(f"it has no fixture (record one with FORCE_VCR=1). {error}") from None


def close_session(session: Session) -> None:
    """Protect the fixtures that were used from pruning."""
    session.close()
    # A test may run this command on its own store.
    outer_session = state.get_current_session()
    if outer_session and outer_session.uses_store(session.settings):
        outer_session.mark_keys_used(session.used_keys)
    elif session.options.is_recording:
        pin_fixtures(session.settings.dir, session.used_keys)


def _render_rows(rows: list[_Row]) -> Iterator[terminal.Line]:
    columns = (*_NUMERIC_COLUMNS, "Source", "Model", "Kind", "File")
    first_rows = {row.file: row for row in reversed(rows)}
    cells = [_format_cells(row, first_rows[row.file]) for row in rows]
    header, *lines = terminal.format_table(columns, cells, _NUMERIC_COLUMNS, omit_empty_columns=True)
    yield header, "bold"
    for row, line in zip(rows, lines, strict=True):
        yield line, "red" if row.failed else None
        yield from ((f"    {sanitize_line(note)}", None) for note in row.notes)
    for row in rows:
        if row.verdict == "over" and row.max is not None:
            excess = numbers.format_quantity(row.tokens - row.max, "token")
            yield sanitize_line(f"{row.file} is {excess} over --max on {row.model}."), "red"
    yield from describe_estimates((row.backend, row.estimate_method) for row in rows)
    if any(row.verdict == "unproven" for row in rows):
        yield "--max does not pass on an estimate, unless you add --allow-estimate.", "red"


def describe_estimates(methods: Iterable[tuple[str, str | None]]) -> Iterator[terminal.Line]:
    """`methods` has the backend of each row, and its method if it is an estimate."""
    families = ((get_provider(backend).model_family, method) for backend, method in methods if method)
    for family, method in dict.fromkeys(families):
        yield (
            f"An estimate is not {family}'s count (method: {method}). Record that with FORCE_VCR=1.",
            "yellow",
        )


def _format_cells(row: _Row, first: _Row) -> tuple[str, ...]:
    source = row.source if row.source != "api" else "recorded" if row.recorded else "replayed"
    # Comparing an estimate with a count would report the estimator's error as a model difference.
    comparable = row is not first and (row.source == "estimate") == (first.source == "estimate")
    return (
        numbers.format_number(row.tokens),
        numbers.format_growth(first.tokens, row.tokens) if comparable else "",
        numbers.format_share(row.tokens, row.max),
        numbers.format_share(row.tokens, row.window),
        *numbers.format_dollars(row.usd_per_thousand),
        source + (" [custom endpoint]" if row.custom_endpoint else ""),
        row.model,
        row.kind,
        row.file,
    )
