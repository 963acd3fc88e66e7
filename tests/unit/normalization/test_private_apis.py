"""Private names of the standard library are verified before use."""

import re
import tempfile
from types import SimpleNamespace

import pytest

from tests.unit.samples import build_settings, compute_key
from tokvcr.errors import SettingsError
from tokvcr.normalization import rules
from tokvcr.normalization.temp_names import track_temp_names


@pytest.mark.parametrize("parser", [None, SimpleNamespace(parse=lambda _: re._parser.parse("b[bc]{2,3}"))])
def test_changed_regex_parser_is_an_error(monkeypatch, parser):
    monkeypatch.setattr(rules, "_parser", parser)
    with pytest.raises(SettingsError, match=r"cannot analyze 'unparsed-.*re\._parser has changed"):
        compute_key("Hello", settings=build_settings(order=r"unparsed-\d+"))


@pytest.mark.parametrize("sequence", [None, type("UnusedSequence", (), {"__next__": str})])
def test_changed_temp_name_generator_warns(monkeypatch, sequence):
    monkeypatch.setattr(tempfile, "_RandomNameSequence", sequence)
    monkeypatch.setattr(tempfile, "_name_sequence", iter(["untracked"]))
    with pytest.warns(RuntimeWarning, match="_RandomNameSequence has changed"):
        track_temp_names.__wrapped__()
