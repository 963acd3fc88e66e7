"""Decoding of versioned JSON files, with a diagnosis of those that cannot be read."""

import re
from typing import Protocol

import msgspec

from tokvcr.errors import NewerFormatError, StoreError
from tokvcr.text.decoding import decode_text, is_lfs_pointer

FORMAT_VERSION = 2


class _Versioned(Protocol):
    @property
    def version(self) -> int: ...


def decode_file[T](decoder: msgspec.json.Decoder[T], content: bytes, path: str, remedy: str) -> T:
    """Raise `StoreError`, naming `path`, the cause and `remedy`, if `content` is invalid."""
    try:
        return decoder.decode(decode_text(content))
    except (msgspec.DecodeError, RecursionError) as error:
        cause = f"it is invalid ({error})"
    except ValueError as error:
        cause = str(error).removesuffix(".")
    if re.search(rb"^(?:<{7}|>{7})", content, re.MULTILINE):
        cause = "it contains a merge conflict"
    elif version := re.match(rb'[^{]*\{\s*"version": ?(\d+)', content):
        _reject_newer_version(int(version[1]), path)
    elif is_lfs_pointer(content):
        cause = "it is a Git LFS pointer (run git lfs pull)"
    elif not content.strip():
        cause = "it is empty"
    raise StoreError(f"Cannot read {path}: {cause}. {remedy}")


def decode_versioned[T: _Versioned](
    decoder: msgspec.json.Decoder[T], content: bytes, path: str, max_version: int, remedy: str
) -> T:
    value = decode_file(decoder, content, path, remedy)
    if not 1 <= value.version <= max_version:
        _reject_newer_version(value.version, path)
        raise StoreError(f"Cannot read {path}: version={value.version} is invalid for this file. {remedy}")
    return value


def _reject_newer_version(version: int, path: str) -> None:
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format version {version}, and this tokvcr reads up to version {FORMAT_VERSION}. "
            "Upgrade tokvcr."
        )
