"""Inter-process locks on a store. Lock files are in the temporary directory, so that none is committed."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokvcr.errors import StoreError
from tokvcr.text.digests import compute_digest

_TIMEOUT_SECONDS = 300


@contextmanager
def lock_store(directory: Path) -> Iterator[None]:
    """Exclude other threads and processes from writing records or pruning. Reentrant."""
    # Imported here, because replay takes no lock and the import is slow.
    from filelock import FileLock

    lock = FileLock(f"{_get_lock_prefix(directory)}.lock", is_singleton=True)
    try:
        lock.acquire(timeout=_TIMEOUT_SECONDS)
    except OSError as error:
        raise StoreError(f"Cannot lock {directory}: {error}") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def register_recording_run(directory: Path) -> Iterator[None]:
    """Hold a lock for this process, which the operating system releases if it is killed."""
    from filelock import FileLock

    lock = FileLock(_get_recording_lock_path(directory, os.getpid()), is_singleton=True)
    with lock_store(directory):
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
        if not lock.is_locked:
            with suppress(OSError):
                os.unlink(lock.lock_file)


def is_another_run_recording(directory: Path) -> bool:
    """Call this under `lock_store`, which keeps new runs from registering."""
    from filelock import FileLock, Timeout

    pattern = _get_recording_lock_path(directory, "*")
    own_path = _get_recording_lock_path(directory, os.getpid())
    for path in set(pattern.parent.glob(pattern.name)) - {own_path}:
        try:
            with FileLock(path, blocking=False):
                pass
        except Timeout:
            return True
        with suppress(OSError):
            path.unlink()
    return False


def _get_recording_lock_path(directory: Path, process_id: int | str) -> Path:
    return Path(f"{_get_lock_prefix(directory)}-recording-{process_id}.lock")


def _get_lock_prefix(directory: Path) -> str:
    # One user cannot open another's lock file in a shared temporary directory.
    user_id = os.getuid() if hasattr(os, "getuid") else 0
    digest = compute_digest(os.fsencode(os.path.normcase(os.path.realpath(directory))), 16)
    return os.path.join(tempfile.gettempdir(), f"tokvcr-{user_id}-{digest}")
