"""`tokvcr report`: merges the JSON reports of several runs or shards."""

from argparse import Namespace

from tokvcr.checks.pruning import get_missing_shard_reason, prune_store
from tokvcr.cli import console
from tokvcr.cli.project import load_project_settings, shorten_path
from tokvcr.config.settings import Settings
from tokvcr.core.garbage_collection import pause_garbage_collection
from tokvcr.core.results import Report
from tokvcr.errors import SettingsError
from tokvcr.reports import terminal
from tokvcr.reports.files import check_suffix, read_report, render_report, write_report
from tokvcr.reports.merging import merge_shards, select_usage
from tokvcr.storage.store import Store


@pause_garbage_collection()
def run_report(options: Namespace) -> int:
    if options.json and options.format not in (None, "json"):
        raise SettingsError(f"--json and --format {options.format} are mutually exclusive. Pass only one.")
    for path in options.output:
        check_suffix(path)
    report = merge_shards(map(read_report, console.track_progress(options.reports, "Reading")))
    refused = options.prune and not _prune_by_report(report, load_project_settings(options, must_exist=True))
    for path in options.output:
        write_report(report, path)
    format = "json" if options.json else options.format or "terminal"
    if format == "terminal":
        console.print_lines(terminal.render(report, verbose=options.verbose) or ["No counts."])
    else:
        console.print_document(render_report(report, format))
    return console.EXIT_FAILED if refused else console.EXIT_OK


def _prune_by_report(report: Report, settings: Settings) -> bool:
    """Return whether the store was pruned. If not, a note in `report` gives the reason."""
    report.usage = select_usage(report, settings.project_directory or settings.root)
    used_keys = set(report.usage.keys)
    if reason := get_missing_shard_reason(report.usage):
        reason += ". Pass the report of every shard"
    elif used_keys and used_keys.isdisjoint(Store(settings.dir).list_keys()):
        reason = (
            f"{shorten_path(settings.dir)} has none of the fixtures that these runs used. "
            "The reports are for another project or directory"
        )
    else:
        reason = prune_store(report, settings)
    if reason:
        report.failed = True
        report.notes.append(f"Refused to prune: {reason}.")
    return reason is None
