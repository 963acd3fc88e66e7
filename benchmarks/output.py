"""Results go to standard output as Markdown, and progress to standard error."""

import os
import platform
import sys
from collections.abc import Iterable, Sequence
from importlib.metadata import version


def print_progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in (heading, ["---"] * len(heading)):
        print(f"| {' | '.join(row)} |")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def print_environment(*packages: str) -> None:
    versions = ", ".join(f"{package} {version(package)}" for package in ("pytest", "anthropic", *packages))
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"\n{machine}; Python {platform.python_version()}, {versions}.")
