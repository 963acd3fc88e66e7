"""Loads tiktoken, but only a vocabulary that is in its cache: it would download any other."""

import hashlib
import os
import re
import tempfile
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from tokvcr.filesystem import use_real_filesystem
from tokvcr.models.names import strip_prefix
from tokvcr.providers.common.estimates import Tokenizer

_VOCABULARY_URL = "https://openaipublic.blob.core.windows.net/encodings/{}.tiktoken"
_CL100K_MODELS = re.compile(r"(?:ft:)?gpt-(?:3\.?5|4(?![o.]))")
# tiktoken overflows its stack on a very long run of white space.
_CHUNK_CHARACTERS = 50_000


@use_real_filesystem()
def find_tokenizer(model: str) -> Tokenizer | None:
    name = "cl100k_base" if _CL100K_MODELS.match(strip_prefix(model)) else "o200k_base"
    default_directory = os.path.join(tempfile.gettempdir(), "data-gym-cache")
    directory = os.environ.get("TIKTOKEN_CACHE_DIR", os.environ.get("DATA_GYM_CACHE_DIR", default_directory))
    path = os.path.join(directory, hashlib.sha1(_VOCABULARY_URL.format(name).encode()).hexdigest())
    # An empty variable disables the cache.
    encoding = _load_encoding(name, path) if directory and os.path.isfile(path) else None
    return encoding and Tokenizer(f"tiktoken {name}", partial(_count_tokens, encoding))


@cache
def _load_encoding(name: str, path: str) -> Any:
    """Return `None` if tiktoken is not installed, or would not use the file at `path`."""
    try:
        constants = getattr(import_module("tiktoken_ext.openai_public"), name).__code__.co_consts
        digest = hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except ImportError, AttributeError, OSError:
        return None
    # tiktoken downloads the vocabulary again unless the file has the URL and the digest that it expects.
    if _VOCABULARY_URL.format(name) not in constants or digest not in constants:
        return None
    return import_module("tiktoken").get_encoding(name)


def _count_tokens(encoding: Any, text: str) -> int:
    starts = range(0, len(text), _CHUNK_CHARACTERS)
    return sum(len(encoding.encode_ordinary(text[start : start + _CHUNK_CHARACTERS])) for start in starts)
