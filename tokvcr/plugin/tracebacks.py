"""Redacts pytest's traceback of a failure that tokvcr raised."""

from typing import Any

import pytest

from tokvcr.redaction.secrets import redact_output


def redact_traceback(report: pytest.TestReport | pytest.CollectReport) -> None:
    longrepr: Any = report.longrepr
    if not hasattr(longrepr, "chain"):
        if longrepr is not None and not isinstance(longrepr, tuple):
            report.longrepr = redact_output(str(longrepr))
        return
    for traceback, crash, _ in longrepr.chain:
        if crash is not None:
            crash.message = redact_output(crash.message)
        for entry in traceback.reprentries:
            if entry.style == "native":
                entry.lines = [redact_output("".join(entry.lines))]
                continue
            entry.lines = redact_output("\n".join(entry.lines)).split("\n") if entry.lines else []
            # pytest truncates these values, which can separate a secret from its prefix or label.
            entry.reprfuncargs = None
            if entry.reprlocals is not None:
                entry.reprlocals.lines = [_redact_local(line) for line in entry.reprlocals.lines]


def _redact_local(line: str) -> str:
    head, ellipsis, _ = line.partition("...")
    return redact_output(head) + ellipsis
