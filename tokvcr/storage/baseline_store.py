"""Reads and writes a store's per-test records. Any write also migrates `token-baselines.json`."""

import os
from collections.abc import Callable, Collection
from pathlib import Path

from tokvcr.filesystem import (
    TEMPORARY_FILE_PATTERN,
    delete_file,
    list_directory,
    read_bytes,
    write_atomically,
)
from tokvcr.storage.locks import lock_store
from tokvcr.storage.records import (
    LEGACY_FILE_NAME,
    RECORD_NAME_PATTERN,
    RECORDS_DIRECTORY,
    Baseline,
    Identity,
    Records,
    decode_legacy_file,
    decode_record,
    encode_record,
    get_record_name,
    index_baselines,
    merge_legacy_baselines,
    update_baselines,
)


class BaselineStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / RECORDS_DIRECTORY
        self._prefix = os.path.join(self.path, "")
        self.legacy_path = directory / LEGACY_FILE_NAME

    def load(self) -> dict[Identity, Baseline]:
        return index_baselines(self.load_records())

    def load_records(self) -> Records:
        # A concurrent migration deletes the legacy file last, so read it first.
        legacy_baselines = self.read_legacy_baselines()
        records = self._read_all_records()
        return merge_legacy_baselines(records, legacy_baselines) if legacy_baselines else records

    def save(self, updates: Collection[Baseline] = (), removed: Collection[Identity] = ()) -> None:
        if updates or removed:
            self.update_records(lambda records: update_baselines(records, updates, removed))

    def update_records(self, transform: Callable[[Records], Records]) -> None:
        """Apply `transform` to the current records under the store's lock, and write those that differ."""
        with lock_store(self.directory):
            stored = self._read_all_records()
            updated = transform(merge_legacy_baselines(stored, self.read_legacy_baselines()))
            for test, record in updated.items():
                if record != stored.get(test):
                    write_atomically(self.get_record_path(test), encode_record(record), overwrite=True)
            for test in stored.keys() - updated.keys():
                delete_file(self.get_record_path(test))
            delete_file(self.legacy_path)
            for name in filter(TEMPORARY_FILE_PATTERN.fullmatch, list_directory(self.path)):
                delete_file(self.path / name)

    def get_record_path(self, test: str) -> Path:
        return self.path / get_record_name(test)

    def list_record_names(self) -> list[str]:
        return sorted(filter(RECORD_NAME_PATTERN.fullmatch, list_directory(self.path)))

    def read_record(self, name: str) -> Records:
        """Return a mapping with one record, or with none if its file does not exist."""
        path = self._prefix + name
        if (content := self.read_file(path)) is None:
            return {}
        record = decode_record(name, content, self.describe_path(path))
        return {record.test: record}

    def read_legacy_baselines(self) -> list[Baseline]:
        path = str(self.legacy_path)
        content = self.read_file(path)
        return [] if content is None else decode_legacy_file(content, self.describe_path(path))

    def read_file(self, path: str) -> bytes | None:
        return read_bytes(path)

    def describe_path(self, path: str) -> str:
        return path

    def _read_all_records(self) -> Records:
        names = self.list_record_names()
        return {test: record for name in names for test, record in self.read_record(name).items()}
