"""Reads the baselines of each commit that changed them."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from tokvcr.cli import console
from tokvcr.cli.git import GitRevision
from tokvcr.errors import StoreError
from tokvcr.reports.history import Snapshot
from tokvcr.storage.records import (
    LEGACY_FILE_NAME,
    RECORD_NAME_PATTERN,
    RECORDS_DIRECTORY,
    Baseline,
    Identity,
    decode_legacy_file,
    decode_record,
    select_legacy_baselines,
)

# Each option that the user's git configuration could change is explicit.
_LOG_OPTIONS = (
    *("--first-parent", "--diff-merges=first-parent", "--reverse", "--root"),
    *("--raw", "-z", "--no-abbrev", "--no-renames", "--relative"),
    *("--no-color", "--no-show-signature", "--encoding=UTF-8", "--format=%H %cI %s"),
)


class _LogEntry(NamedTuple):
    sha: str
    date: str
    subject: str
    # `None` for a deleted file.
    blob_ids: dict[Path, bytes | None]


def iter_snapshots(revision: GitRevision) -> Iterator[Snapshot]:
    """Yield the first-parent commits, oldest first. Only the files that a commit changed are decoded."""
    entries = _read_log(revision)
    blobs = [(path, blob_id) for entry in entries for path, blob_id in entry.blob_ids.items() if blob_id]
    legacy_baselines: list[Baseline] = []
    recorded_baselines: dict[Identity, Baseline] = {}
    identities_by_path: dict[Path, list[Identity]] = {}
    errors: dict[Path, str] = {}
    with closing(revision.iter_blobs(blobs)) as contents:
        for entry in console.track_progress(entries, "Reading"):
            for path, blob_id in entry.blob_ids.items():
                errors.pop(path, None)
                try:
                    baselines = _decode_baselines(path, next(contents), entry.sha) if blob_id else []
                except StoreError as error:
                    errors[path] = str(error)
                    continue
                if path.name == LEGACY_FILE_NAME:
                    legacy_baselines = baselines
                    continue
                for identity in identities_by_path.get(path, ()):
                    del recorded_baselines[identity]
                identities_by_path[path] = [baseline.identity for baseline in baselines]
                recorded_baselines |= zip(identities_by_path[path], baselines, strict=True)
            merged = recorded_baselines | select_legacy_baselines(recorded_baselines, legacy_baselines)
            yield Snapshot(entry.sha, entry.date, entry.subject, merged, next(iter(errors.values()), None))


def _decode_baselines(path: Path, content: bytes, sha: str) -> list[Baseline]:
    description = f"{path.name} at {sha[:8]}"
    if path.name == LEGACY_FILE_NAME:
        return decode_legacy_file(content, description)
    return decode_record(path.name, content, description).baselines


def _read_log(revision: GitRevision) -> list[_LogEntry]:
    store = revision.directory.relative_to(revision.cwd)
    legacy_path, records_path = store / LEGACY_FILE_NAME, store / RECORDS_DIRECTORY
    output = revision.run_git(
        "log", *_LOG_OPTIONS, revision.commit, "--", legacy_path.as_posix(), records_path.as_posix()
    )
    entries: list[_LogEntry] = []
    fields = iter(output.split(b"\0")[:-1])
    for field in fields:
        if not field.lstrip().startswith(b":"):
            sha, date, subject = field.decode(errors="replace").split(" ", 2)
            entries.append(_LogEntry(sha, date, subject, {}))
            continue
        _, _, _, blob_id, status = field.split()
        path = Path(os.fsdecode(next(fields)))
        if path == legacy_path or (path.parent == records_path and RECORD_NAME_PATTERN.fullmatch(path.name)):
            entries[-1].blob_ids[path] = None if status == b"D" else blob_id
    return [entry for entry in entries if entry.blob_ids]
