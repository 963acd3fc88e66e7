"""Estimates the tokens in a text without a tokenizer.

A text is a sequence of pieces: words, and the gaps between them. A token rarely spans two pieces, so a common
piece has a fixed cost, in a lexicon. A linear model of features estimates the other pieces.
"""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

_LETTERS = "A-Za-zÀ-ÖØ-öø-ɏḀ-ỿ"
_PIECE_PATTERN = re.compile(f"[{_LETTERS}]+|[^{_LETTERS}]+")
_WORD_PATTERN = re.compile(f"[{_LETTERS}]")
_CONTRACTION_PATTERN = re.compile(r"['’](?<=[a-zI].)(?:s|t|re|ve|m|ll|d)\b")
# One token may cover a long run of one ASCII punctuation or whitespace character.
_RUN_PATTERN = re.compile(r"([\t\n -/:-@\[-`{-~])\1{2,}")
# Bounds the memory for the pieces of a large text.
_CHUNK_CHARACTERS = 1 << 20

# A text's shape has one letter for each byte: lower case, upper case, digit, space, line end, other
# ASCII, and anything beyond ASCII.
_CLASSES = {
    "a": string.ascii_lowercase,
    "A": string.ascii_uppercase,
    "0": string.digits,
    "_": " \t",
    "n": "\r\n",
}
_SHAPE = bytes(
    ord(
        next((name for name, members in _CLASSES.items() if chr(byte) in members), "." if byte < 128 else "u")
    )
    for byte in range(256)
)
_WORD_SHAPES = (*"aA", "_A", "aA", "Aa", "AA", "_Aa", "a" * 4, "a" * 7, "a" * 10, "a" * 15, "A" * 4)
_GAP_SHAPES = (
    *"0_n.",
    *("_0", "_.", "_u", ".0", "0.", "._", ".n", "0_", "0n", "u_", "a0", "0a", "a.", ".a", "_a", "au", "an"),
    *("..", "__", "nn", "n_", "00", "000", "0000", "_._", "." * 4, "." * 8),
)
# These distinguish English, whose words have fewer tokens, from other languages and from random letters.
_WORD_NGRAMS = (
    *"aeijkoquvwxyz",
    *("th", "ing", "tion", "ed ", "er", "re", "ou", "a ", "i ", "o ", "s ", "en "),
)
_GAP_NGRAMS = ('": ', '", "', '":', '"', "\\", "_", "}}")
_ASCII = bytes(range(128))
_SCRIPTS = {
    *("ARABIC", "ARMENIAN", "CYRILLIC", "GEORGIAN", "GREEK", "HEBREW", "LATIN"),
    *("BENGALI", "DEVANAGARI", "GUJARATI", "GURMUKHI", "KANNADA", "MALAYALAM", "ORIYA", "SINHALA", "TAMIL"),
    *("TELUGU", "CJK", "HANGUL", "HIRAGANA", "KATAKANA", "KHMER", "MYANMAR", "THAI"),
}


class TextModel(NamedTuple):
    """The tokens of each common piece, and of each feature of the other pieces."""

    lexicon: Mapping[str, int]
    weights: Mapping[str, float]


class TextAnalysis(NamedTuple):
    lexicon_tokens: int
    features: Counter[str]
    # The fewest tokens that the text can have.
    min_tokens: int


def encode_utf8(text: str) -> bytes:
    """A lone surrogate becomes a question mark."""
    return text.encode("utf-8", "replace")


def estimate_from_features(text: str, model: TextModel) -> float:
    if not text:
        return 0
    lexicon_tokens, features, min_tokens = analyze_text(text, model.lexicon)
    tokens = lexicon_tokens + sum(model.weights.get(name, 0) * count for name, count in features.items())
    # Some weights are negative, so a repetitive text needs a lower bound.
    return max(tokens, min_tokens)


def count_pieces(text: str) -> Counter[str]:
    pieces: Counter[str] = Counter()
    for start in range(0, len(text), _CHUNK_CHARACTERS):
        pieces.update(_PIECE_PATTERN.findall(text, start, start + _CHUNK_CHARACTERS))
    return pieces


def is_word(piece: str) -> bool:
    return _WORD_PATTERN.match(piece) is not None


def analyze_text(text: str, lexicon: Mapping[str, int]) -> TextAnalysis:
    lexicon_tokens, features, words, gaps = 0, Counter[str](), [], []
    for piece, count in count_pieces(text).items():
        if (tokens := lexicon.get(piece)) is not None:
            lexicon_tokens += tokens * count
        elif not is_word(piece):
            features["gap"] += count
            # The letter stands for the adjacent words.
            gaps.append(f"{piece}a" * count)
        elif (tokens := lexicon.get(piece.lower())) is not None and piece.istitle():
            lexicon_tokens += tokens * count
            features["capitalized word"] += count
        elif tokens is not None and piece.isupper():
            lexicon_tokens += tokens * count
            features.update({"upper case word": count, "upper case letter": len(piece) * count})
        else:
            features["word"] += count
            words.append(f"{piece} " * count)
    if words:
        _add_features(features, "word", " " + "".join(words), _WORD_SHAPES, _WORD_NGRAMS)
    if gaps:
        full_text = "a" + "".join(gaps)
        gap_text, features["run"] = _RUN_PATTERN.subn(r"\1", full_text)
        features["repeated character"] = len(full_text) - len(gap_text)
        _add_features(features, "gap", gap_text, _GAP_SHAPES, _GAP_NGRAMS)
    contraction_count = features["contraction"] = len(_CONTRACTION_PATTERN.findall(text))
    piece_count = features["word"] + features["gap"]
    return TextAnalysis(lexicon_tokens, features, max(lexicon_tokens + piece_count - contraction_count, 1))


def _add_features(
    features: Counter[str], kind: str, text: str, shapes: tuple[str, ...], ngrams: tuple[str, ...]
) -> None:
    data = encode_utf8(text)
    shape = data.translate(_SHAPE)
    for pattern in shapes:
        features[f"{kind} shape {pattern}"] = shape.count(pattern.encode())
    for ngram in ngrams:
        features[f"{kind} spelling {ngram}"] = data.count(ngram.encode())
    for character, count in Counter(data.translate(None, _ASCII).decode()).items():
        features[classify_character(character)] += count


@lru_cache(maxsize=8192)
def classify_character(character: str) -> str:
    """Return the feature of a character beyond ASCII."""
    script = unicodedata.name(character, "").partition(" ")[0]
    if script in _SCRIPTS:
        return f"script {script.lower()}"
    kind = "punctuation" if unicodedata.category(character)[0] in "PZ" else "character"
    return f"{kind} of {len(encode_utf8(character))} bytes"
