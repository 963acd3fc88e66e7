"""Reads and decompresses cassette files, with a size limit."""

import gzip
import io
import mmap
import zlib
from pathlib import Path
from typing import BinaryIO

from tokvcr.manifests import URL_MARKERS

_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MAX_CASSETTE_BYTES = 256 * 2**20


def read_cassette(path: Path) -> bytes:
    """Return the decompressed content. Raise `OSError` or `ValueError`."""
    with path.open("rb") as file:
        return decompress_content(_read_limited(file, _MAX_CASSETTE_BYTES), _MAX_CASSETTE_BYTES)


def contains_count_path(content: bytes) -> bool:
    return any(marker.encode() in content for marker in URL_MARKERS)


def has_count_calls(path: str) -> bool:
    """Return whether the cassette at `path` is readable and has the URL of a count endpoint."""
    try:
        return contains_count_path(read_cassette(Path(path)))
    except OSError, ValueError:
        return False


def decompress_content(content: bytes, max_bytes: int) -> bytes:
    """Select the codec by magic number: recorders keep `content-encoding` on a body that they decoded."""
    if content.startswith(_GZIP_MAGIC):
        try:
            return _read_limited(gzip.GzipFile(fileobj=io.BytesIO(content)), max_bytes)
        except OSError, EOFError, zlib.error:
            raise ValueError("invalid gzip data.") from None
    if content.startswith(_ZSTD_MAGIC):
        # Some Python builds lack this module, and their HTTP clients do not request zstd.
        from compression import zstd

        try:
            return _read_limited(zstd.ZstdFile(io.BytesIO(content)), max_bytes)
        except EOFError, zstd.ZstdError:
            raise ValueError("invalid zstd data.") from None
    return content


def decompress_brotli(content: bytes, max_bytes: int) -> bytes:
    """Brotli has no magic number, and recorders keep `content-encoding` on a body that they decoded."""
    # Every run with a recorder imports this module.
    import cramjam

    # The pages of an anonymous map are allocated on first write.
    with mmap.mmap(-1, max_bytes) as output:
        try:
            return output[: cramjam.brotli.decompress_into(content, output)]
        except cramjam.DecompressionError:
            return content


def _read_limited(file: BinaryIO | io.BufferedIOBase, max_bytes: int) -> bytes:
    content = file.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise ValueError(f"the content is more than {max_bytes // 2**20} MB.")
    return content
