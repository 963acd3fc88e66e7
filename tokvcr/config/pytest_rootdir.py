"""Predicts pytest's rootdir, which a new `pyproject.toml` can change."""

import re
from pathlib import Path

_ANY_CONTENT = b""
# pytest's configuration files, each with the pattern that shows that it configures pytest.
_CONFIG_PATTERNS = {
    **dict.fromkeys(("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"), _ANY_CONTENT),
    "pyproject.toml": rb"(?m)^\s*\[?\s*tool\s*\.\s*pytest\s*[.\]=]",
    "tox.ini": rb"\[pytest\]",
    "setup.cfg": rb"\[tool:pytest\]",
}


def find_rootdir(start: Path, *, new_pyproject: Path | None = None) -> Path:
    """Return the rootdir of a run in `start`, if the directory `new_pyproject` had a `pyproject.toml`."""
    for is_root in (
        _configures_pytest,
        lambda directory: directory == new_pyproject or (directory / "pyproject.toml").is_file(),
        lambda directory: (directory / "setup.py").is_file(),
    ):
        if rootdir := next(filter(is_root, (start, *start.parents)), None):
            return rootdir
    return start


def _configures_pytest(directory: Path) -> bool:
    return any(
        (directory / name).is_file() and re.search(pattern, (directory / name).read_bytes())
        for name, pattern in _CONFIG_PATTERNS.items()
    )
