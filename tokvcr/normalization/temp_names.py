"""Tracks the random names that `tempfile` generates.

The text alone does not distinguish `build-x7kq_abc`, from `mkdtemp(prefix="build-")`, from `build-settings`.
"""

import os
import re
import tempfile
import warnings
from functools import cache
from typing import Any

RANDOM_NAME_LENGTH = 8
RANDOM_NAMES: set[bytes] = set()
# Two digit runs, no vowel, two rare letters or five consecutive consonants: not a word.
_RANDOM_PATTERN = rb"\d\D+\d|\A[^aeiouy]*\Z|[jqxz].*[jqxz]|[b-df-hj-np-tv-xz]{5}"


@cache
def track_temp_names() -> None:
    """Wrap the private name generator, and warn if `tempfile` does not use it as expected."""
    sequence: Any = getattr(tempfile, "_RandomNameSequence", None)
    if generate_name := getattr(sequence, "__next__", None):

        def generate_tracked_name(self: Any) -> str:
            name: str = generate_name(self)
            RANDOM_NAMES.add(name.encode())
            return name

        sequence.__next__ = generate_tracked_name
    # `mktemp` creates no file.
    probe = os.path.basename(tempfile.mktemp(prefix="", dir=os.curdir))
    if len(probe) != RANDOM_NAME_LENGTH or probe.encode() not in RANDOM_NAMES:
        warnings.warn(
            "tempfile._RandomNameSequence has changed, so a request with a prefixed temporary name will "
            "not match its fixture. Upgrade tokvcr.",
            RuntimeWarning,
            stacklevel=2,
        )
    RANDOM_NAMES.discard(probe.encode())


def is_random_name(name: bytes, path: bytes) -> bool:
    """Return whether `tempfile` generated `name`, which ends `path`, in this process or another."""
    if name in RANDOM_NAMES or re.search(_RANDOM_PATTERN, name):
        return True
    try:
        # `mkdtemp` and `mkstemp` grant no permission to the group or to others.
        return os.stat(path).st_mode & 0o077 == 0
    except OSError, ValueError:
        return False
