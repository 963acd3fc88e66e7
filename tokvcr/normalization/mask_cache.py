"""Reuses the masked form of the parts that requests share, such as the earlier turns of a conversation."""

from collections.abc import Iterator

from tokvcr.normalization.datetimes import MonthNames
from tokvcr.normalization.masking import mask_values
from tokvcr.normalization.scanning import compute_hash, find

# Below this size, the fixed cost of masking a chunk outweighs the gain.
MIN_CHUNK_BYTES = 32 * 1024
# The cache is cleared when full. It then exceeds this by at most the latest chunk.
MAX_CACHED_BYTES = 32 * 1024 * 1024
_MAX_ENTRIES = 16_384
# Outside any string if a letter follows, since a closing quote is followed by punctuation.
_BOUNDARY = b'},{"'


class MaskCache:
    def __init__(self) -> None:
        # A chunk, its masked form and its month names, by the chunk's hash. `None` marks a chunk that was
        # seen once: most never recur, and retaining them costs more time than the cache saves.
        self._entries: dict[int, tuple[bytes, bytes, MonthNames] | None] = {}
        self.size = 0

    def mask_values(self, raw: bytes, month_names: MonthNames) -> bytes:
        """Return what `masking.mask_values` does for the JSON document `raw`."""
        if len(raw) < MIN_CHUNK_BYTES:
            return mask_values(raw, None, month_names)
        return b"".join([self._mask_chunk(chunk, month_names) for chunk in _iter_chunks(raw)])

    def _mask_chunk(self, chunk: bytes, month_names: MonthNames) -> bytes:
        chunk_hash = compute_hash(chunk)
        entry = self._entries.get(chunk_hash)
        if entry is None or entry[0] != chunk:
            names: MonthNames = set()
            entry = chunk, mask_values(chunk, None, names), names
            is_repeated = chunk_hash in self._entries
            if self.size > MAX_CACHED_BYTES or len(self._entries) >= _MAX_ENTRIES:
                self._entries, self.size = {}, 0
            self._entries[chunk_hash] = entry if is_repeated else None
            if is_repeated:
                self.size += len(chunk) + len(entry[1])
        month_names |= entry[2]
        return entry[1]


def _iter_chunks(raw: bytes) -> Iterator[bytes]:
    """Split between objects. No masked value, and no context that decides one, crosses such a boundary."""
    start, position = 0, MIN_CHUNK_BYTES
    # `bytes.find` is faster for one byte, and so skips a long document quickly.
    while (position := raw.find(b"}", position)) >= 0 and (position := find(raw, _BOUNDARY, position)) >= 0:
        position += len(_BOUNDARY)
        if raw[position : position + 1].isalpha():
            yield raw[start : position - 2]
            start, position = position - 2, position + MIN_CHUNK_BYTES
    yield raw[start:]
