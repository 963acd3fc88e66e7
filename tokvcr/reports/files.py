"""Reads and writes report files. Each renderer is imported on first use."""

from importlib import import_module
from os import PathLike
from pathlib import Path

from tokvcr.core.results import Report
from tokvcr.errors import SettingsError, StoreError
from tokvcr.reports import json_format
from tokvcr.reports.redaction import redact_report

_RENDERERS = {"md": "markdown", "json": "json_format", "html": "html"}


def check_suffix(path: str | PathLike[str]) -> None:
    if _get_format(path) not in _RENDERERS:
        raise SettingsError(f"Invalid report path {str(path)!r}: it must end in .md, .json or .html.")


def render_report(report: Report, format: str) -> str:
    """Render `report` as "md", "json" or "html"."""
    text: str = import_module(f"tokvcr.reports.{_RENDERERS[format]}").render(redact_report(report))
    return text


def write_report(report: Report, path: str | PathLike[str]) -> None:
    check_suffix(path)
    content = render_report(report, _get_format(path)).encode()
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(content)
    except OSError as error:
        raise StoreError(f"Cannot write the report {path}: {error}") from None


def read_report(path: str | PathLike[str]) -> Report:
    try:
        return redact_report(json_format.parse_report(Path(path).read_bytes()))
    except OSError as error:
        raise StoreError(f"Cannot read the report {path}: {error.strerror}.") from None
    except ValueError as error:
        raise StoreError(f"Cannot read the report {path}: {error}") from None


def _get_format(path: str | PathLike[str]) -> str:
    return Path(path).suffix.lower().removeprefix(".")
