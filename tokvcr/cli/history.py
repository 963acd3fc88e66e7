"""`tokvcr history`: shows the baselines by git commit."""

from argparse import Namespace
from pathlib import Path

import msgspec

from tokvcr.cli import console
from tokvcr.cli.git import GitRevision
from tokvcr.cli.git_history import iter_snapshots
from tokvcr.cli.project import load_project_settings, shorten_path
from tokvcr.errors import SettingsError, StoreError
from tokvcr.reports.history import build_history
from tokvcr.reports.history_rendering import render_html, render_lines


def run_history(options: Namespace) -> int:
    if options.output is not None and Path(options.output).suffix.lower() != ".html":
        raise SettingsError(f"--output={options.output!r} must end in .html. For JSON, pass --json.")
    settings = load_project_settings(options)
    revision = GitRevision(settings.dir, options.ref)
    history = build_history(iter_snapshots(revision), options.tests)
    if not history.commits:
        if history.skipped:
            raise StoreError(f"No commit has valid baselines. {history.skipped[-1].message}")
        load_project_settings(options, must_exist=True)
        history.notes.append(f"No commit up to {options.ref} has baselines in {shorten_path(settings.dir)}.")
    if revision.run_git("rev-parse", "--is-shallow-repository").strip() == b"true":
        history.notes.append("This is a shallow clone. For the earlier commits, run git fetch --unshallow.")

    if options.output is not None:
        Path(options.output).parent.mkdir(parents=True, exist_ok=True)
        Path(options.output).write_bytes(render_html(history).encode())
    lines = render_lines(history, verbose=options.verbose)
    console.print_result(msgspec.to_builtins(history), lines, as_json=options.json)
    return console.EXIT_OK
