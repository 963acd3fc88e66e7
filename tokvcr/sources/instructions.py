"""Loads CLAUDE.md, AGENTS.md, rules, and the files that they import."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from tokvcr.sources.files import OUTSIDE_PROJECT, ProjectReader
from tokvcr.sources.items import ContextItem
from tokvcr.sources.markdown import find_imports, split_front_matter, strip_block_comments

_CLAUDE_FILES = ("CLAUDE.md", ".claude/CLAUDE.md")
_MAX_IMPORT_DEPTH = 4
_MAX_FILE_BYTES = 4 * 1024 * 1024
# Distinguishes a missing import from a user name, a decorator or a scoped package.
_FILE_REFERENCE = re.compile(r"(?:\.{1,2}|~)/.*|.*\.(?:mdx?|markdown|rst|txt|json|toml|ya?ml)", re.IGNORECASE)


def load_instructions(reader: ProjectReader, config_directories: Sequence[Path]) -> list[ContextItem]:
    """`config_directories` are the `.claude` directories whose rules apply."""
    directories = [path for path in (reader.directory, *reader.directory.parents) if reader.is_in_scope(path)]
    project_directories = [path for path in directories if path.is_relative_to(reader.root)]
    names = [*_CLAUDE_FILES, "CLAUDE.local.md"]
    if not _find_files(project_directories, _CLAUDE_FILES):
        names.append("AGENTS.md")
    launch_files = _find_files(directories, names) + _find_files(config_directories, ["CLAUDE.md"])

    always_loaded = [(path, "instructions") for path in launch_files]
    on_demand = [(path, "instructions") for path in _find_files(list(_walk_subdirectories(reader)), names)]
    for directory in config_directories:
        for path in reader.find_markdown_files(directory / "rules"):
            with reader.collect_errors(path):
                fields, _ = split_front_matter(reader.read_file(path))
                (on_demand if fields.get("paths") else always_loaded).append((path, "rule"))

    loader = _InstructionLoader(reader)
    # A file that is reachable both ways is always loaded.
    return [*loader.load_files(always_loaded, True), *loader.load_files(on_demand, False)]


def _find_files(directories: Sequence[Path], names: Sequence[str]) -> list[Path]:
    return [path for directory in directories for name in names if os.path.lexists(path := directory / name)]


def _walk_subdirectories(reader: ProjectReader) -> Iterator[Path]:
    """Skip hidden directories, installed dependencies and nested repositories."""
    for parent, subdirectories, names in reader.directory.walk():
        if parent != reader.directory:
            if {".git", "pyvenv.cfg"} & {*names, *subdirectories}:
                subdirectories.clear()
                continue
            yield parent
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith(".") and name != "node_modules"
        )


class _InstructionLoader:
    def __init__(self, reader: ProjectReader) -> None:
        self._reader = reader
        self._visited: set[Path] = set()
        self._imports: dict[Path, list[Path]] = {}

    def load_files(self, files: list[tuple[Path, str]], always_loaded: bool) -> Iterator[ContextItem]:
        """Breadth-first, so that each import is loaded once, at its smallest depth."""
        queue = deque((path, kind, 0) for path, kind in files)
        while queue:
            path, kind, depth = queue.popleft()
            if (target := path.resolve()) in self._visited:
                continue
            self._visited.add(target)
            with self._reader.collect_errors(path):
                text = self._read_body(path, kind)
                notes = self._resolve_imports(path, text, depth)
                queue.extend((imported, "import", depth + 1) for imported in self._imports[target])
                if text.strip():
                    name = self._reader.format_path(path)
                    yield ContextItem(kind, name, always_loaded, text, owner=name, notes=tuple(notes))

    def _read_body(self, path: Path, kind: str) -> str:
        text = self._reader.read_file(path)
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError("it is over 4 MiB, so Claude Code skips it. Split it into smaller files.")
        return strip_block_comments(split_front_matter(text)[1] if kind == "rule" else text)

    def _resolve_imports(self, path: Path, text: str, depth: int) -> list[str]:
        """Add the imports of `path` to the import graph. Return a note for each one that is skipped."""
        reader, source, notes = self._reader, path.resolve(), []
        imports = self._imports[source] = []
        for reference in find_imports(text):
            target = (source.parent / os.path.expanduser(reference)).resolve()
            if not reader.is_in_scope(target):
                notes.append(f"@{reference} {OUTSIDE_PROJECT}")
            elif not os.path.isfile(target):
                if _FILE_REFERENCE.fullmatch(reference):
                    reader.add_problem(
                        path, f"its import @{reference} does not exist. Correct it, or put it in backticks."
                    )
            elif cycle := self._find_import_chain(target, source):
                chain = " -> ".join(map(reader.format_path, [*cycle, target]))
                reader.add_problem(path, f"its import @{reference} forms a cycle ({chain}). Remove it.")
            elif depth < _MAX_IMPORT_DEPTH:
                imports.append(target)
            elif target not in self._visited:
                notes.append(f"@{reference} is not loaded: the maximum import depth is {_MAX_IMPORT_DEPTH}.")
        return notes

    def _find_import_chain(self, start: Path, end: Path) -> list[Path]:
        chains, visited = deque([[start]]), {start}
        while chains:
            if (chain := chains.popleft())[-1] == end:
                return chain
            successors = [path for path in self._imports.get(chain[-1], ()) if path not in visited]
            visited.update(successors)
            chains.extend([*chain, path] for path in successors)
        return []
