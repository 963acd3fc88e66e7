"""Retains each count's request for `.on()` and `.breakdown()`, spooling large ones to disk."""

import tempfile
import weakref
from collections.abc import Callable

from tokvcr.engine.context import Scope
from tokvcr.engine.session import Session

_MAX_RETAINED_BYTES = 4 * 1024 * 1024
_MIN_SPOOLED_BYTES = 2048


def retain_snapshot(session: Session, scope: Scope, snapshot: bytes) -> Callable[[], bytes]:
    """Return a function that returns `snapshot`."""
    owner, size = session.session_scope if session.options.retains_counts else scope, len(snapshot)
    owner.retained_bytes += size
    # A forked child would share the file offset with its parent.
    if owner.retained_bytes <= _MAX_RETAINED_BYTES or size <= _MIN_SPOOLED_BYTES or session.is_child:
        return lambda: snapshot
    with session.lock:
        if owner.spool is None:
            owner.spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(owner, owner.spool.close)
        offset = owner.spool.seek(0, 2)
        if owner.spool.write(snapshot) != size:
            raise OSError(f"Cannot write {size:,} bytes in {tempfile.gettempdir()}. Free some disk space.")

    def read_snapshot() -> bytes:
        # The closure refers to `owner`, so that its finalizer does not close the file.
        with session.lock:
            assert owner.spool
            owner.spool.seek(offset)
            return owner.spool.read(size)

    return read_snapshot
