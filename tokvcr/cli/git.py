"""Reads the store from a git commit."""

import os
import subprocess
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, cast

from tokvcr.errors import SettingsError
from tokvcr.filesystem import FilePath, file_exists
from tokvcr.storage.baseline_store import BaselineStore
from tokvcr.storage.records import RECORD_NAME_PATTERN
from tokvcr.storage.store import Store

# In a hook, git sets these for the top of the working tree. They are wrong in any other directory.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE")


class GitRevision:
    """Runs git for the commit `ref`, in `directory` or its nearest existing parent."""

    def __init__(self, directory: Path, ref: str) -> None:
        if ref.startswith("-"):
            raise SettingsError(f"REF={ref!r} starts with a dash. Pass a branch, tag or commit.")
        self.directory, self.ref = directory, ref
        self.cwd = next(path for path in (directory, *directory.parents) if path.is_dir())
        # In two steps, as a suffix would become part of a ref such as `:/text`.
        self.commit = ref
        for suffix in ("", "^{commit}"):
            output = self.run_git("rev-parse", "--verify", "--quiet", self.commit + suffix)
            self.commit = output.decode().strip()
            if not self.commit.isalnum():
                raise SettingsError(f"REF={ref!r} is not a commit. In a shallow clone, fetch it first.")

    def run_git(self, *arguments: str) -> bytes:
        with self._start_git(*arguments, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            output, errors = process.communicate()
        if process.returncode and errors:
            raise SettingsError(f"git failed in {self.cwd}: {errors.decode(errors='replace').strip()}")
        return output

    def iter_blobs(self, blobs: Sequence[tuple[FilePath, bytes]]) -> Generator[bytes]:
        """Yield the content of each (path, blob id), from one git process and one blob at a time."""
        # Files, as git would block on a full pipe while this process reads another.
        with TemporaryFile() as blob_ids, TemporaryFile() as errors:
            blob_ids.writelines(blob_id + b"\n" for _, blob_id in blobs)
            blob_ids.seek(0)
            with self._start_git("cat-file", "--batch", "--buffer", stdin=blob_ids, stderr=errors) as process:
                output = cast(IO[bytes], process.stdout)
                for path, _ in blobs:
                    size = output.readline().strip().rpartition(b" ")[2]
                    if not size.isdigit():
                        errors.seek(0)
                        raise SettingsError(
                            f"git has no content for {path}. In a partial clone, fetch it first. "
                            f"{errors.read().decode(errors='replace')}".strip()
                        )
                    yield output.read(int(size) + 1)[:-1]

    def _start_git(
        self, *arguments: str, stdin: int | IO[bytes], stderr: int | IO[bytes]
    ) -> subprocess.Popen[bytes]:
        environment = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
        command = ["git", "--literal-pathspecs", *arguments]
        try:
            return subprocess.Popen(
                command, cwd=self.cwd, env=environment, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr
            )
        except FileNotFoundError:
            raise SettingsError("This command needs git, which is not on PATH.") from None


class CommittedDirectory(GitRevision):
    def __init__(self, directory: Path, ref: str) -> None:
        super().__init__(directory, ref)
        pathspec = f"{directory.relative_to(self.cwd).as_posix()}/"
        listing = self.run_git("ls-tree", "-rz", self.commit, "--", pathspec)
        entries = (entry.partition(b"\t") for entry in listing.split(b"\0") if entry)
        # Paths are strings, since creating and hashing a `Path` costs more than reading a record.
        prefix = os.path.join(self.cwd, "")
        self._blob_ids = {
            prefix + os.fsdecode(path).replace("/", os.sep): metadata.split()[2]
            for metadata, _, path in entries
            if b" blob " in metadata
        }

    def list_files(self, directory: Path) -> list[str]:
        prefix = os.path.join(directory, "")
        return [
            path for path in self._blob_ids if path.startswith(prefix) and os.sep not in path[len(prefix) :]
        ]

    def read_files(self, paths: Iterable[str]) -> dict[str, bytes]:
        """Return the content of each of `paths` that the commit has."""
        found = {path: self._blob_ids[path] for path in paths if path in self._blob_ids}
        return dict(zip(found, self.iter_blobs(list(found.items())), strict=True)) if found else {}


class CommittedBaselines(BaselineStore):
    """A read-only view of the baselines in a commit, in either format."""

    def __init__(self, committed: CommittedDirectory) -> None:
        super().__init__(committed.directory)
        self._ref = committed.ref
        self._record_paths = committed.list_files(self.path)
        self._contents = committed.read_files([str(self.legacy_path), *self._record_paths])

    def list_record_names(self) -> list[str]:
        names = map(os.path.basename, self._record_paths)
        return sorted(filter(RECORD_NAME_PATTERN.fullmatch, names))

    def read_file(self, path: str) -> bytes | None:
        return self._contents.get(path)

    def describe_path(self, path: str) -> str:
        return f"{path} at {self._ref}"


class GitFallbackStore(Store):
    """Reads pruned fixtures and parts from a commit. `prefetch_keys` are read in one git call."""

    def __init__(self, committed: CommittedDirectory, prefetch_keys: Iterable[str]) -> None:
        super().__init__(committed.directory)
        self._committed = committed
        paths = set(map(self.get_path, prefetch_keys))
        self._prefetched = committed.read_files(path for path in paths if not file_exists(path))

    def read_file(self, path: str, limit: int | None = None) -> bytes | None:
        return (
            self._prefetched.get(path)
            or super().read_file(path, limit)
            or self._committed.read_files([path]).get(path)
        )
