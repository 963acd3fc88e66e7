"""A baseline of an estimate fails when its request grows, and not when the estimator changes."""

import uuid

import pytest

import tokvcr
from tests.support.builders import build_body
from tests.support.samples import NEW_MODEL, OLD_MODEL
from tokvcr.checks import baseline_builder
from tokvcr.providers.anthropic import estimator

PROMPT = "Summarize the status of order {} for the customer, in two short sentences."


def check_baseline(session, text, model=OLD_MODEL):
    with session:
        tokvcr.estimate(model=model, **build_body(text)).assert_baseline(inexact=True)


def increase_frame(monkeypatch):
    get_constants = estimator.get_constants
    monkeypatch.setattr(estimator, "get_constants", lambda model: get_constants(model)._replace(frame=50))


@pytest.mark.parametrize("generate_id", [lambda: "A7", uuid.uuid4], ids=["constant", "masked"])
def test_new_constants_do_not_fail_an_unchanged_request(harness, monkeypatch, generate_id):
    check_baseline(harness.recording(), PROMPT.format(generate_id()))
    increase_frame(monkeypatch)
    check_baseline(harness.replaying(), PROMPT.format(generate_id()))
    with pytest.raises(AssertionError, match="grew"):
        check_baseline(harness.replaying(), PROMPT.format(generate_id()) + " Be polite.")
    with pytest.raises(AssertionError, match="grew"):
        check_baseline(harness.replaying(), PROMPT.format(generate_id()), NEW_MODEL)


def test_baseline_with_the_digest_of_an_unmasked_body_still_passes(harness, monkeypatch):
    def hash_sent_body(measurement):
        return baseline_builder._hash_text(repr(measurement.load_request().body))

    text = PROMPT.format(uuid.uuid4())
    with monkeypatch.context() as patch:
        patch.setattr(baseline_builder, "_hash_normalized_body", hash_sent_body)
        check_baseline(harness.recording(), text)
    increase_frame(monkeypatch)
    check_baseline(harness.replaying(), text)
