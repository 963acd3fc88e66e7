"""Selects the `pyproject.toml` that `tokvcr init` writes, so that no store and no pytest rootdir changes."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tokvcr.cli.project import shorten_path
from tokvcr.config.discovery import Project, ProjectFinder, create_project
from tokvcr.config.pytest_rootdir import find_rootdir
from tokvcr.config.store_directory import find_store, iter_test_files
from tokvcr.errors import SettingsError

_TEST_DIRECTORY_NAMES = frozenset(("tests", "test"))
_MAX_PACKAGE_DEPTH = 3


class Location(NamedTuple):
    config_file: Path
    # The settings that the file needs for the project to keep its store and its keys.
    values: dict[str, Any]
    # The project once the file is written.
    project: Project
    # The directories inside the project that have a store or a table of their own.
    nested_directories: list[Path]


def select_location(directory: Path) -> Location:
    """Select the file for the project that the other commands find in `directory`."""
    finder, cwd = ProjectFinder(), Path.cwd()
    start = cwd if cwd.is_relative_to(directory) else directory
    # A test directory is rarely where pytest is run.
    while start != directory and not _TEST_DIRECTORY_NAMES.isdisjoint(start.relative_to(directory).parts):
        start = start.parent
    project = finder.find_project(directory)
    subdirectories = list(_iter_subdirectories(directory, _MAX_PACKAGE_DEPTH))
    nested = list(_iter_configured_projects(finder, subdirectories))
    if not _is_configured(project) and (suites := list(filter(_is_suite_store, nested))):
        if len(suites) > 1:
            names = ", ".join(shorten_path(suite.directory) for suite in suites)
            raise SettingsError(f"{len(suites)} directories have a store ({names}). Run tokvcr init in each.")
        (project,) = suites
    nested_directories = [other.directory for other in nested if other is not project]
    target = _select_directory(project, start)
    if not (target / "pyproject.toml").is_file():
        for path in subdirectories:
            if (path / "setup.py").is_file() and _has_tests(path) and not _keeps_rootdir(target, path):
                raise _build_rootdir_error(target, path)

    # A table of its own ends a directory's inheritance of settings.
    values = {} if project.has_own_table else dict(project.table)
    if target != project.directory:
        if not _is_configured(project):
            project = create_project(target)
        elif project.directory.is_relative_to(target):
            has_tests = any(iter_test_files(project.default_store))
            values = {} if has_tests else {"dir": project.default_store.relative_to(target).as_posix()}
    return Location(target / "pyproject.toml", values, project, nested_directories)


def _select_directory(project: Project, start: Path) -> Path:
    directory = project.directory
    if (directory / "pyproject.toml").is_file():
        return directory
    # `pytest DIRECTORY` has an outer rootdir, unless a file in `directory` sets one.
    if _keeps_rootdir(directory, start) if start.is_relative_to(directory) else _sets_rootdir(directory):
        return directory
    rootdir = find_rootdir(start)
    if directory.is_relative_to(rootdir):
        # Settings are never read from outside a repository.
        between = {directory, *directory.parents} - {rootdir, *rootdir.parents}
        is_usable = not any((path / ".git").exists() for path in between)
    else:
        prefix = f"{rootdir.relative_to(directory).as_posix()}/"
        files = iter_test_files(project.default_store)
        is_usable = not _is_configured(project) or any(file.startswith(prefix) for file in files)
    if not is_usable:
        raise _build_rootdir_error(directory, start)
    return rootdir


def _sets_rootdir(directory: Path) -> bool:
    """Return whether a file in `directory` makes it the rootdir of runs in its subdirectories."""
    return find_rootdir(directory / "subdirectory") == directory


def _keeps_rootdir(target: Path, start: Path) -> bool:
    return find_rootdir(start, new_pyproject=target) == find_rootdir(start)


def _build_rootdir_error(target: Path, start: Path) -> SettingsError:
    return SettingsError(
        f"Creating {target / 'pyproject.toml'} would change pytest's rootdir from {find_rootdir(start)} to "
        f"{target}, for a run in {start}. To accept that, create the file, empty, and run tokvcr init again. "
        "To track tests without it, pass --tokvcr-track to pytest."
    )


def _iter_configured_projects(finder: ProjectFinder, directories: list[Path]) -> Iterator[Project]:
    for directory in directories:
        # Test data may contain an invalid `pyproject.toml`.
        with suppress(SettingsError):
            if (project := finder.find_project(directory)).directory == directory and _is_configured(project):
                yield project


def _is_configured(project: Project) -> bool:
    return project.has_own_table or find_store(project.directory) is not None


def _is_suite_store(project: Project) -> bool:
    """Return whether `project` is a test directory, or has a store that an outer table would hide."""
    directory = project.directory
    if directory.name in _TEST_DIRECTORY_NAMES:
        return True
    is_marked = (directory / "pyproject.toml").is_file() or (directory / ".git").exists()
    return not is_marked and not any(iter_test_files(project.default_store))


def _has_tests(directory: Path) -> bool:
    has_test_directory = any((directory / name).is_dir() for name in _TEST_DIRECTORY_NAMES)
    return has_test_directory or any(directory.glob("test_*.py"))


def _iter_subdirectories(directory: Path, depth: int) -> Iterator[Path]:
    _, names, _ = next(directory.walk(), (directory, [], []))
    for name in sorted(names):
        path = directory / name
        if not (name.startswith(".") or name == "node_modules" or os.path.exists(path / "pyvenv.cfg")):
            yield path
            if depth > 1:
                yield from _iter_subdirectories(path, depth - 1)
