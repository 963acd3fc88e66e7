"""`tokvcr init`: enables tracking, and imports counts and usage from the project's cassettes."""

import os
import stat
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tokvcr.cli import console
from tokvcr.cli.importing import import_cassettes, render_import_result
from tokvcr.cli.init_location import Location, select_location
from tokvcr.cli.project import load_project_settings, resolve_path, shorten_path
from tokvcr.config.editing import set_settings
from tokvcr.config.settings import Settings, parse_settings
from tokvcr.config.store_directory import is_store
from tokvcr.errors import SettingsError
from tokvcr.filesystem import read_bytes, write_atomically
from tokvcr.importers.calls import ImportOptions
from tokvcr.text.display import sanitize_line

_NEXT_COMMAND = "pytest --tokvcr-accept"


def run_init(options: Namespace) -> int:
    paths = list(map(Path, options.paths))
    for path in paths:
        if not os.path.exists(path):
            raise SettingsError(f"PATH={str(path)!r} does not exist. Pass a cassette or a directory.")
    outer = load_project_settings(Namespace(dir=None, paths=options.paths))
    directory = outer.project_directory or outer.root
    location = select_location(directory)
    settings, values = parse_settings(location.project), {**location.values, "track": True}
    if options.dir is not None:
        settings = _apply_store_option(settings, options.dir)
        values["dir"] = Path(os.path.relpath(settings.dir, location.config_file.parent)).as_posix()
    change = _write_settings(location.config_file, values, dry_run=options.dry_run)

    # With a nested rootdir, the project is only that part of `directory`.
    if location.config_file.parent != directory and location.project.directory.is_relative_to(directory):
        directory = location.project.directory
    import_options = ImportOptions(dry_run=options.dry_run)
    result = import_cassettes(settings, paths or [Path(shorten_path(directory))], import_options)
    data = {
        "config_file": str(location.config_file),
        "config": change,
        "dir": str(settings.dir),
        "dry_run": options.dry_run,
        **result.to_json(),
        "nested_projects": list(map(str, location.nested_directories)),
        "next_command": _NEXT_COMMAND,
    }
    import_lines = render_import_result(result, settings, dry_run=options.dry_run)
    lines = _render_summary(location, change, import_lines, dry_run=options.dry_run)
    console.print_result(data, lines, as_json=options.json)
    unreadable = {Path(outcome.file) for outcome in result.outcomes if outcome.status == "unreadable"}
    return console.EXIT_OK if unreadable.isdisjoint(paths) else console.EXIT_BAD_INPUT


def _apply_store_option(settings: Settings, text: str) -> Settings:
    store = resolve_path(text)
    if store != settings.dir.resolve() and is_store(settings.dir):
        raise SettingsError(
            f"--dir={text!r} would hide the fixtures in {settings.dir}. Move them first, or omit --dir."
        )
    return settings._replace(dir=store)


def _write_settings(file: Path, values: Mapping[str, Any], *, dry_run: bool) -> str:
    """Return "created", "updated" or "unchanged"."""
    content = read_bytes(file)
    try:
        edited = set_settings(content or b"", values)
    except ValueError as error:
        raise SettingsError(f"{file}: {error}") from None
    if edited == content:
        return "unchanged"
    if not dry_run:
        # Keep a symbolic link and the file's permissions.
        target = file.resolve()
        mode = None if content is None else stat.S_IMODE(target.stat().st_mode)
        write_atomically(target, edited, overwrite=True)
        if mode is not None:
            target.chmod(mode)
    return "created" if content is None else "updated"


def _render_summary(
    location: Location, change: str, import_lines: Iterable[console.Line], *, dry_run: bool
) -> Iterator[console.Line]:
    file = sanitize_line(shorten_path(location.config_file))
    messages = {
        "created": f"{'Would create' if dry_run else 'Created'} {file} with track = true.",
        "updated": f"{'Would set' if dry_run else 'Set'} track = true in {file}.",
        "unchanged": f"{file} already has track = true.",
    }
    yield messages[change]
    yield from import_lines
    for name in map(shorten_path, location.nested_directories):
        yield f"{sanitize_line(name)} is a separate project. Run tokvcr init there too.", "yellow"
    yield f"Next: {'tokvcr init, without --dry-run' if dry_run else _NEXT_COMMAND}", "bold"
