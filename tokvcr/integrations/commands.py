"""Decides whether a child process may run Python, directly or through a shell, script or launcher."""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from string import Template
from typing import Any

# Interpreters, Python files, and programs whose purpose is to start other programs.
_PYTHON_PATTERN = re.compile(
    r"(python|pypy|py|pytest|tokvcr|uv|uvx|poetry|pdm|hatch|pixi|conda|tox|nox|make|just)[\d.]*[tw]?(\.exe)?"
    r"|.*\.py[cwz]?",
    re.IGNORECASE,
)
_WORD_PATTERN = re.compile(r"[\w./\\:~+-]+")
# A command, its script, and the scripts that this script calls.
_MAX_SCRIPT_DEPTH = 2
_MAX_SCRIPT_BYTES = 65_536
_MAX_FILE_LOOKUPS = 200


def may_run_python(command: Any, cwd: Any, env: Mapping[Any, Any]) -> bool:
    """The arguments are those of `Popen`, which reports any that is invalid."""
    try:
        variables = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
        is_single = isinstance(command, str | bytes | os.PathLike)
        texts = [os.fsdecode(argument) for argument in ([command] if is_single else command)]
        directory = os.fsdecode(cwd or "")
    except TypeError:
        return False
    words = list(texts)
    for _ in range(_MAX_SCRIPT_DEPTH + 1):
        expanded = Template(" ".join(texts)).safe_substitute(variables)
        words = list(dict.fromkeys((*words, *_WORD_PATTERN.findall(expanded))))
        if any(word == sys.executable or _PYTHON_PATTERN.fullmatch(os.path.basename(word)) for word in words):
            return True
        search_path = variables.get("PATH", os.defpath)
        texts, words = [_read_script(word, directory, search_path) for word in words[:_MAX_FILE_LOOKUPS]], []
    return False


def _read_script(word: str, directory: str, search_path: str) -> str:
    """Return the start of the text file that `word` names, or an empty string."""
    with suppress(OSError, ValueError):
        path = os.path.join(directory, word)
        if file := path if os.path.isfile(path) else shutil.which(word, path=search_path):
            with open(file, "rb") as stream:
                content = stream.read(_MAX_SCRIPT_BYTES)
            return "" if b"\0" in content else content.decode(errors="replace")
    return ""
