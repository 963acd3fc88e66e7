"""Reads a project's context files, and collects a message for each one that cannot be read."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tokvcr.config.discovery import find_repository_root
from tokvcr.core.json_types import check_size
from tokvcr.sources.items import ContextItem
from tokvcr.text.decoding import decode_text

OUTSIDE_PROJECT = "is outside the project, and was not read. Pass --home to `tokvcr context` to count it."


def _read_text(path: Path) -> str:
    """Return the text, or raise `OSError`, or `ValueError` with a message that can follow the file name."""
    check_size(path.stat().st_size)
    if not path.is_file():
        raise ValueError("it is not a regular file.")
    text = decode_text(path.read_bytes())
    if "\0" in text:
        raise ValueError("it contains NUL bytes. Save it as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


class ProjectReader:
    def __init__(self, directory: Path, *, include_home: bool = False) -> None:
        self.directory = directory.resolve()
        self.include_home = include_home
        self.home_directory = Path.home().resolve()
        root = find_repository_root(self.directory)
        # A dotfiles repository does not make the home directory part of the project.
        self.root = root if root and not self.home_directory.is_relative_to(root) else self.directory
        self.problems: list[str] = []

    def is_in_scope(self, path: Path) -> bool:
        return self.include_home or path.resolve().is_relative_to(self.root)

    def format_path(self, path: Path) -> str:
        """Return a name for `path` that is the same in every checkout."""
        if path.is_relative_to(self.root):
            return path.relative_to(self.directory, walk_up=True).as_posix()
        if path.is_relative_to(self.home_directory):
            return f"~/{path.relative_to(self.home_directory).as_posix()}"
        return path.as_posix()

    def read_file(self, path: Path) -> str:
        if not self.is_in_scope(path):
            raise ValueError(f"its link target {OUTSIDE_PROJECT}")
        return _read_text(path)

    def find_markdown_files(self, directory: Path) -> list[Path]:
        """Search `directory` recursively, and follow each symbolic link once."""
        paths: list[Path] = []
        visited = set()
        for parent, subdirectories, names in directory.walk(follow_symlinks=True):
            subdirectories.sort()
            if not self.is_in_scope(parent):
                self.add_problem(parent, f"its link target {OUTSIDE_PROJECT}")
            elif (target := os.path.realpath(parent)) not in visited:
                visited.add(target)
                paths += (parent / name for name in sorted(names) if name.endswith(".md"))
                continue
            subdirectories.clear()
        return paths

    def add_problem(self, path: Path, message: str) -> None:
        self.problems.append(f"{self.format_path(path)}: {message}")

    @contextmanager
    def collect_errors(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.add_problem(path, f"{error.strerror}.")
        except ValueError as error:
            self.add_problem(path, str(error))


def load_files(directory: Path, globs: Iterable[str]) -> tuple[list[ContextItem], list[str]]:
    """Return a verbatim item for each non-empty file that `globs` match in `directory`, and the problems."""
    reader = ProjectReader(directory)
    paths: set[Path] = set()
    for pattern in globs:
        names = glob.glob(pattern, root_dir=reader.directory, recursive=True)
        matches = {path for name in names if not (path := reader.directory / name).is_dir()}
        if not matches:
            reader.problems.append(f"files: {pattern!r} matches no file. Correct the pattern, or remove it.")
        paths |= matches
    items = []
    for path in sorted(paths):
        with reader.collect_errors(path):
            if (text := _read_text(path)).strip():
                name = reader.format_path(path)
                items.append(ContextItem("file", name, True, text, owner=name))
    return items, reader.problems
