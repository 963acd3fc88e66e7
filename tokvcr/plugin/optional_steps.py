"""The end-of-run steps of `--tokvcr-upgrade` and `--tokvcr-report`. Also prices a run's findings."""

import sys
from collections import Counter
from collections.abc import Collection, Iterator

import pytest

from tokvcr.api.upgrades import run_preview
from tokvcr.checks.upgrades import (
    Target,
    describe_skipped_requests,
    find_ambiguous_upgrade,
    find_unmatched_upgrades,
)
from tokvcr.config.settings import Settings
from tokvcr.core.results import Report
from tokvcr.engine.session import Session
from tokvcr.errors import TokvcrError
from tokvcr.plugin.options import Options
from tokvcr.reports.files import write_report
from tokvcr.reports.pricing import add_prices


def preview_upgrades(config: pytest.Config, session: Session, options: Options) -> None:
    def print_progress(done: int, total: int) -> None:
        if session.options.is_recording and (done == total or done % max(total // 10, 25) == 0 or done == 1):
            worker = getattr(config, "workerinput", {}).get("workerid")
            line = f"tokvcr{f' ({worker})' if worker else ''}: upgrade counts {done:,}/{total:,}"
            if terminal := None if worker else config.pluginmanager.get_plugin("terminalreporter"):
                terminal.write(f"\n{line}", flush=True)
            else:
                print(f"\n{line}", end="", file=sys.__stderr__, flush=True)

    run_preview(session, options.upgrades, options.max_growth, print_progress)


def price_reports(results: list[tuple[Settings, Report]]) -> None:
    for settings, report in results:
        add_prices(report, settings)


def finish_report(report: Report, projects: list[Settings], options: Options) -> bool:
    """Check the upgrades in `report` and write its files. Return whether either step failed."""
    failures: list[str] = []
    if options.upgrades:
        # An upgrade's OLD must match in only one project, under that project's aliases.
        models = {name: model for settings in projects for name, model in settings.models.items()}
        settings = projects[0]._replace(models=models)
        request_counts = Counter(Target(row.model, row.backend) for row in report.counts)
        failures += _check_upgrades(report, request_counts, settings, options)
        report.notes += failures
        report.notes += filter(None, [describe_skipped_requests(options.upgrades, request_counts, settings)])
        report.failed |= bool(failures)
    for path in options.reports:
        try:
            write_report(report, path)
        except TokvcrError as error:
            report.failed = True
            report.notes.append(str(error))
            failures.append(str(error))
    return bool(failures)


def _check_upgrades(
    report: Report, targets: Collection[Target], settings: Settings, options: Options
) -> Iterator[str]:
    arguments = options.upgrades, targets, settings
    yield from filter(None, (find_ambiguous_upgrade(*arguments), *find_unmatched_upgrades(*arguments)))
    if options.max_growth and (failed_count := sum(row.failed for row in report.upgrades)):
        yield (
            f"The upgrade fails --tokvcr-max-growth: {failed_count:,} of {len(report.upgrades):,} requests "
            f"grew by more than {options.max_growth}, or were refused."
        )
