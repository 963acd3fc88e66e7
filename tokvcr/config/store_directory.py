"""Detects a directory's default store, or chooses its name. Runs at start-up, so it decodes no file."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_DEFAULT_NAME, _ALTERNATIVE_NAME = "fixtures", "token-fixtures"
_STORE_ENTRY_PATTERN = r"token-(count-[0-9a-f]{40}\.json|baselines\.json|mcp-.+\.json|tests|parts)"
_TEST_ID_PATTERN = rb'"test":\s*("(?:[^"\\]|\\.)*")'


def find_store(root: Path) -> Path | None:
    return next(filter(is_store, (root / _ALTERNATIVE_NAME, root / _DEFAULT_NAME)), None)


def is_store(directory: Path) -> bool:
    return any(re.fullmatch(_STORE_ENTRY_PATTERN, entry) for entry in _iter_names(directory))


def choose_store(root: Path, pyproject: Mapping[str, Any]) -> Path:
    """Return the store for a project that has none yet."""
    default = root / _DEFAULT_NAME
    interferes = (
        default.is_file()
        or any(not name.startswith(".") for name in _iter_names(default))
        or _discovers_top_level_packages(root, pyproject)
    )
    return root / _ALTERNATIVE_NAME if interferes or (root / _ALTERNATIVE_NAME).is_dir() else default


def iter_test_files(store: Path) -> Iterator[str]:
    """Yield the file of each test id in `store`, relative to the root that it was recorded from."""
    records = (f"token-tests/{name}" for name in _iter_names(store / "token-tests"))
    for name in ("token-baselines.json", *records):
        # The readers of these files report any that is invalid.
        with suppress(OSError, ValueError):
            for match in re.finditer(_TEST_ID_PATTERN, (store / name).read_bytes()):
                if file := json.loads(match[1]).partition("::")[0]:
                    yield file


def _iter_names(directory: Path) -> Iterator[str]:
    with suppress(OSError), os.scandir(directory) as entries:
        yield from (entry.name for entry in entries)


def _discovers_top_level_packages(root: Path, pyproject: Mapping[str, Any]) -> bool:
    """Return whether setuptools would treat a new directory in `root` as a namespace package."""
    backend = pyproject.get("build-system", {}).get("build-backend", "setuptools")
    is_buildable = "project" in pyproject or "build-system" in pyproject or (root / "setup.py").is_file()
    if not is_buildable or not str(backend).startswith("setuptools"):
        return False
    options = pyproject.get("tool", {}).get("setuptools", {})
    if isinstance(packages := options.get("packages"), dict):
        find = packages.get("find", {})
        return find.get("namespaces", True) and "." in find.get("where", ["."]) and "include" not in find
    if options.keys() & {"packages", "py-modules", "package-dir"}:
        return False
    for name in ("setup.py", "setup.cfg"):
        with suppress(OSError):
            content = (root / name).read_bytes()
            if re.search(rb"\b(packages|py_modules|package_dir)\s*=", content):
                return b"find_namespace" in content and not (root / "src").is_dir()
    return not (root / "src").is_dir()
