"""The plugin's command-line options, validated once."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tokvcr.budget import Tolerance
from tokvcr.errors import SettingsError

if TYPE_CHECKING:
    from tokvcr.checks.upgrades import Upgrade


class Options(NamedTuple):
    prune: bool
    upgrades: "list[Upgrade]"
    max_growth: Tolerance | None
    reports: list[Path]


def read_options(arguments: Namespace, directory: Path) -> Options:
    reports = [directory / Path(name).expanduser() for name in arguments.tokvcr_report or ()]
    for report in reports:
        from tokvcr.reports.files import check_suffix

        check_suffix(report)
    upgrades = list(map(_parse_upgrade, arguments.tokvcr_upgrade or ()))
    if arguments.tokvcr_max_growth is None:
        return Options(arguments.tokvcr_prune, upgrades, None, reports)
    if not upgrades:
        raise SettingsError("--tokvcr-max-growth needs --tokvcr-upgrade. For baselines, set `tolerance`.")

    try:
        return Options(
            arguments.tokvcr_prune, upgrades, Tolerance.parse(arguments.tokvcr_max_growth), reports
        )
    except ValueError as error:
        raise SettingsError(f"--tokvcr-max-growth: {error}") from None


def _parse_upgrade(text: str) -> Upgrade:
    from tokvcr.checks.upgrades import Upgrade

    *old, new = (name.strip() for name in text.split("="))
    if len(old) > 1 or not all((*old, new)):
        raise SettingsError(f"--tokvcr-upgrade takes NEW or OLD=NEW, not {text!r}.")
    return Upgrade(old[0] if old else None, new)
