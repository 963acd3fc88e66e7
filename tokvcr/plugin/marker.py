"""Resolves and validates the arguments of `@pytest.mark.tokvcr`."""

from typing import Any, NamedTuple

import pytest

from tokvcr.budget import Budget
from tokvcr.config.settings import describe_unknown_name


class Marker(NamedTuple):
    enabled: bool = True
    errors: bool = False
    within: Budget | None = None
    baseline: bool = False
    inexact: bool = False
    # `None` leaves it to the `track` setting and `--tokvcr-track`.
    track: bool | None = None


DEFAULT_MARKER = Marker()


def resolve_marker(node: pytest.Item | pytest.Collector) -> Marker:
    """For each argument, the closest marker that sets it wins. An invalid argument fails the test."""
    arguments: dict[str, Any] = {}
    try:
        for mark in node.iter_markers("tokvcr"):
            if mark.args:
                raise ValueError(
                    f"got {mark.args[0]!r}, but takes only keywords: {', '.join(Marker._fields)}."
                )
            arguments = {**mark.kwargs, **arguments}
        for name, value in arguments.items():
            if name not in Marker._fields:
                raise ValueError(describe_unknown_name("argument", name, Marker._fields))
            if name != "within" and not isinstance(value, bool):
                raise ValueError(f"{name} must be True or False, not {value!r}.")
        if arguments.get("within") is not None:
            arguments["within"] = Budget.parse(arguments["within"])
    except ValueError as error:
        raise pytest.fail.Exception(f"@pytest.mark.tokvcr: {error}", pytrace=False) from None
    return Marker(**arguments) if arguments else DEFAULT_MARKER
