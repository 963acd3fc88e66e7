"""The assistant calls `count_tokens` itself. tokvcr answers, with no marker and no change to the code."""

from assistant import Assistant

HISTORY = [
    {"role": "user", "content": "My rear light flickers in the rain. " * 40},
    {"role": "assistant", "content": "Dry the contacts, and check that the seal sits in its groove."},
    {"role": "user", "content": "Do you ship batteries to islands?"},
    {"role": "assistant", "content": "I'm afraid not: they travel by road only."},
    {"role": "user", "content": "And inner tubes?"},
]


def trim_history(client, token_limit):
    assistant = Assistant(client, token_limit=token_limit)
    assistant.history = list(HISTORY)
    assistant.trim()
    return assistant.history


def test_a_history_that_fits_is_kept(client):
    assert trim_history(client, token_limit=4000) == HISTORY


def test_the_oldest_exchange_goes_first(client, tokens):
    assert trim_history(client, token_limit=1500) == HISTORY[2:]
    before, after = tokens.calls
    assert after <= 1500 < before


def test_the_newest_question_always_stays(client):
    assert trim_history(client, token_limit=10) == HISTORY[-1:]
