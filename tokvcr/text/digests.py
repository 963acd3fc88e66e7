"""The digest in keys, file names and checksums. It identifies content, and protects nothing."""

from hashlib import sha1


def compute_digest(content: bytes, length: int = 40) -> str:
    """Return the first `length` hex digits of the SHA-1 of `content`."""
    return sha1(content, usedforsecurity=False).hexdigest()[:length]
