"""`tokvcr models`: limits, prices and thinking support."""

from argparse import Namespace
from dataclasses import asdict
from decimal import Decimal
from typing import Any

from tokvcr.cli import console
from tokvcr.cli.project import load_project_settings
from tokvcr.config.settings import Settings, normalize_arn
from tokvcr.models.info import model_info
from tokvcr.models.specs import load_model_specs
from tokvcr.reports import terminal
from tokvcr.text.numbers import format_dollars, format_number

_LABELS = {
    "window": "Window",
    "max_output": "Max output",
    "cache_minimum": "Cache minimum",
    "input_price": "$/M input",
    "output_price": "$/M output",
    "tokenizer": "Tokenizer",
    "thinking_modes": "Thinking",
    "effort_levels": "Effort",
}
_TABLE_FIELDS = list(_LABELS)[:6]


def run_models(options: Namespace) -> int:
    settings = load_project_settings(options)
    names = [*load_model_specs(), *settings.models] if options.name is None else [options.name]
    backend = options.backend or settings.backend
    models = [_describe_model(name, backend, settings) for name in dict.fromkeys(names)]
    if options.json:
        console.print_json({"models": models})
    elif options.name is None:
        header = ["Model", *map(_LABELS.__getitem__, _TABLE_FIELDS)]
        console.print_lines(terminal.format_table(header, map(_format_cells, models), header[1:-1]))
    else:
        _print_model(models[0])
    return console.EXIT_OK


def _describe_model(name: str, backend: str, settings: Settings) -> dict[str, Any]:
    info = model_info(name, backend, settings)
    fields = {
        field: float(value) if isinstance(value, Decimal) else value for field, value in asdict(info).items()
    }
    return fields | {"name": normalize_arn(name), "model": info.name, "assumed": sorted(info.assumed)}


def _format_cells(model: dict[str, Any]) -> list[str]:
    values = (None if field in model["assumed"] else model[field] for field in _TABLE_FIELDS)
    return [model["name"], *map(_format_value, values)]


def _print_model(model: dict[str, Any]) -> None:
    fields = {"Model": model["model"]}
    for field, label in _LABELS.items():
        value = _format_value(model[field]) or ("none" if model[field] == () else "unknown")
        fields[label] = f"{value} (assumed)" if field in model["assumed"] else value
    if not model["window_includes_output"]:
        fields["Window"] += " (input only)"
    elif model["max_input"]:
        fields["Window"] += f" (input at most {format_number(model['max_input'])})"
    console.print_fields(fields)
    if "window" in model["assumed"]:
        console.print_line(
            "Checks fail on an assumed window. Set `window` in [tool.tokvcr.models].", "yellow"
        )


def _format_value(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(value)
    if isinstance(value, float):
        # Comparing with the rounded value preserves every digit of a price such as $0.275.
        return format_dollars(value, round(value, 2))[0]
    return value if isinstance(value, str) else format_number(value)
