"""Selects the project whose settings a command uses."""

import os
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from tokvcr.config.discovery import ProjectFinder, find_repository_root
from tokvcr.config.settings import Settings, load_settings, parse_settings
from tokvcr.engine.ipc import get_parent_settings
from tokvcr.errors import SettingsError


def load_project_settings(options: Namespace, *, must_exist: bool = False) -> Settings:
    """Pass `must_exist` in a read-only command, so that a mistyped --dir is not read as an empty store."""
    if options.dir is None:
        inputs = [*getattr(options, "files", ()), *getattr(options, "paths", ())]
        return _load_input_settings([Path(os.path.realpath(name)) for name in inputs if name != "-"])
    store = resolve_path(options.dir)
    if must_exist and not store.exists():
        raise SettingsError(f"--dir={options.dir!r}: the directory {store} does not exist.")
    owner = load_settings(store.parent)
    return owner if store.exists() and owner.dir.resolve() == store else load_settings()._replace(dir=store)


def _load_input_settings(inputs: list[Path]) -> Settings:
    """Use the project of `inputs`, unless it is unrelated to the working directory."""
    finder, cwd = ProjectFinder(), Path.cwd()
    default = finder.find_project(cwd)
    boundary = find_repository_root(cwd) or default.root
    projects = {}
    for path in inputs:
        project = finder.find_project(path if os.path.isdir(path) else path.parent)
        if not project.is_inferred and (default.is_inferred or project.directory.is_relative_to(boundary)):
            projects[project.directory] = project
    if len(projects) > 1:
        names = ", ".join(map(shorten_path, projects))
        raise SettingsError(
            f"The inputs are in {len(projects)} projects ({names}). Run the command for each, or pass --dir."
        )
    if projects:
        return parse_settings(*projects.values())
    return get_parent_settings() or parse_settings(default)


def resolve_path(text: str) -> Path:
    return Path(os.path.expanduser(text)).resolve()


def shorten_path(path: str | Path) -> str:
    """Return `path` relative to the working directory, if it is inside that directory."""
    with suppress(ValueError):
        path = Path(path).relative_to(Path.cwd())
    return str(path)
