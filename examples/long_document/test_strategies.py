"""Each strategy delivers the answer to its last request, and no request exceeds the strategy's budget."""

import re
from pathlib import Path

import pytest
from strategies import (
    answer_by_map_reduce,
    answer_by_retrieval,
    answer_by_sliding_window,
    answer_from_document,
    extract_terms,
    split_chunks,
)

DIRECTORY = Path(__file__).parent
DOCUMENT = (DIRECTORY / "manual.md").read_text(encoding="utf-8")
QUESTION = "How many hours does a full tank of diesel last?"
EXPECTED_ANSWER = "A full tank of diesel lasts 36 hours."
# The function, and the token budget of one request.
STRATEGIES = {
    "Whole document": (answer_from_document, 700),
    "Retrieval": (answer_by_retrieval, 150),
    "Sliding window": (answer_by_sliding_window, 300),
    "Map-reduce": (answer_by_map_reduce, 300),
}


def split_sentences(text):
    return re.split(r"(?<=\.) ", " ".join(text.split()))


def run_strategy(tokens, strategy):
    """Return the answer and the count of each request."""
    counts = []

    def complete(request):
        # A stub model that quotes the best match, so it can answer only from text that it was sent.
        counts.append(tokens.count(**request))
        text = re.sub(r"</?\w+>", " ", request["messages"][0]["content"].removesuffix(QUESTION))
        terms = extract_terms(QUESTION)
        return max(split_sentences(text), key=lambda sentence: len(terms & extract_terms(sentence)))

    return strategy(complete, DOCUMENT, QUESTION), counts


def test_overlap_keeps_each_sentence_whole():
    def find_split_sentences(overlap):
        chunks = split_chunks(DOCUMENT, chunk_size=80, overlap=overlap)
        assert max(len(chunk.split()) for chunk in chunks) == 80
        return [text for text in split_sentences(DOCUMENT) if not any(text in chunk for chunk in chunks)]

    assert find_split_sentences(overlap=0)
    assert not find_split_sentences(overlap=20)


@pytest.mark.parametrize("name", STRATEGIES)
def test_strategy_answers_within_budget(tokens, name):
    strategy, budget = STRATEGIES[name]
    answer, counts = run_strategy(tokens, strategy)
    assert answer == EXPECTED_ANSWER
    for count in counts:
        count.assert_within(budget)


def test_readme_table_matches_the_counts(tokens):
    rows = []
    for name, (strategy, budget) in STRATEGIES.items():
        _, counts = run_strategy(tokens, strategy)
        cost = sum(count.cost(calls=1000) for count in counts)
        rows.append(f"| {name} | {len(counts)} | {budget} | {max(counts)} | {sum(counts)} | ${cost:.2f} |")
    lines = (DIRECTORY / "README.md").read_text(encoding="utf-8").splitlines()
    table = [line for line in lines if line.startswith("|")]
    assert table[2:] == rows
