"""Ways to answer a question about a document that is too long for one request. Does not import tokvcr.

Each strategy takes `complete`, a function that sends a Messages API request and returns the reply's text.
"""

import re

MODEL = "claude-sonnet-4-6"
ANSWER_PROMPT = "Answer the question from the text alone. Say so if the text has no answer."
NOTES_PROMPT = "Update the notes with the facts in the text that bear on the question. Return only the notes."
SUMMARY_PROMPT = "Summarize the facts in the text that bear on the question."


def split_chunks(document, chunk_size, overlap):
    """Sizes are in words. A passage of up to `overlap` words is whole in at least one chunk."""
    if not 0 <= overlap < chunk_size:
        raise ValueError(f"overlap must be at least 0 and less than chunk_size={chunk_size}, not {overlap}.")
    words = document.split()
    starts = range(0, max(len(words) - overlap, 1), chunk_size - overlap)
    return [" ".join(words[start : start + chunk_size]) for start in starts]


def extract_terms(text):
    """Words of fewer than four letters are mostly stop words."""
    return set(re.findall(r"[a-z]{4,}", text.lower()))


def build_request(system, text, question):
    content = f"<text>\n{text}\n</text>\n\n{question}"
    return {
        "model": MODEL,
        "max_tokens": 200,
        "system": system,
        "messages": [{"role": "user", "content": content}],
    }


def answer_from_document(complete, document, question):
    return complete(build_request(ANSWER_PROMPT, document, question))


def answer_by_retrieval(complete, document, question):
    """Send only the chunk that shares the most terms with `question`."""
    terms = extract_terms(question)
    chunks = split_chunks(document, chunk_size=80, overlap=20)
    best_chunk = max(chunks, key=lambda chunk: len(terms & extract_terms(chunk)))
    return complete(build_request(ANSWER_PROMPT, best_chunk, question))


def answer_by_sliding_window(complete, document, question):
    """Read the chunks in order, each with the notes from the previous request."""
    *chunks, last_chunk = split_chunks(document, chunk_size=180, overlap=20)
    notes = ""
    for chunk in chunks:
        notes = complete(build_request(NOTES_PROMPT, f"<notes>{notes}</notes>\n{chunk}", question))
    return complete(build_request(ANSWER_PROMPT, f"<notes>{notes}</notes>\n{last_chunk}", question))


def answer_by_map_reduce(complete, document, question):
    """Summarize each chunk independently, then answer from the summaries."""
    chunks = split_chunks(document, chunk_size=180, overlap=20)
    summaries = [complete(build_request(SUMMARY_PROMPT, chunk, question)) for chunk in chunks]
    return complete(build_request(ANSWER_PROMPT, "\n".join(summaries), question))
