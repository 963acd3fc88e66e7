"""Test ids, and which tests were collected and passed, as reported by pytest."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pytest

from tokvcr.engine.session import Session
from tokvcr.integrations.runner_compat import parse_arguments
from tokvcr.redaction.secrets import redact_test_id

# The options that exclude tests, by `config.option` attribute.
_COLLECTION_OPTIONS = {"ignore": "--ignore", "ignore_glob": "--ignore-glob", "lf": "--lf"}
_SELECTION_OPTIONS = {
    "keyword": "-k",
    "markexpr": "-m",
    "deselect": "--deselect",
    "maxfail": "-x or --maxfail",
    "stepwise": "--stepwise",
    "collectonly": "--collect-only",
    "setuponly": "--setup-only",
}
_COLLECTION_SETTINGS = ("testpaths", "norecursedirs", "python_files", "python_classes", "python_functions")


class Collection:
    """The tests of one project."""

    def __init__(
        self,
        config: pytest.Config,
        session: Session,
        get_test_id: Callable[[pytest.Item | pytest.Collector], str],
        find_collection: Callable[[Path], Collection],
        collections: Mapping[Path | None, Collection],
    ) -> None:
        self.config, self.session, self._collections = config, session, collections
        self._get_test_id, self._find_collection = get_test_id, find_collection
        self._collected: list[tuple[pytest.Collector, bool, list[pytest.Item | pytest.Collector]]] = []
        self.incomplete_directories: list[str] = []
        self.passed: list[str] = []
        self.skipped: list[str] = []

    def add_collected(
        self, collector: pytest.Collector, has_passed: bool, children: list[pytest.Item | pytest.Collector]
    ) -> None:
        self._collected.append((collector, has_passed, children))

    def get_selection_reason(self) -> str | None:
        settings = self.session.settings
        for other in self._collections.values():
            if other.session.settings.dir == settings.dir and other.session.settings.root != settings.root:
                return f"sharing the store with the project {other.session.settings.root}"
        return find_selection_option(self.config)

    def get_coverage(self) -> dict[str, Any]:
        """Return the fields of `RunCoverage`. A worker that counted nothing must not import msgspec."""
        get_id = self._get_test_id
        return {
            "collected": [get_id(child) for _, _, children in self._collected for child in children],
            "passed": self.passed,
            "skipped": self.skipped,
            "complete": [get_id(node) for node, passed, _ in self._collected if passed],
            "incomplete": [get_id(node) for node, passed, _ in self._collected if not passed]
            + self.incomplete_directories,
            "whole_suite": _find_collection_option(self.config) is None,
            "keys": list(self.session.used_keys),
        }

    def owns_file(self, file: Path) -> bool:
        """Whether the tests in `file` use this project's store."""
        return self._find_collection(file).session.settings.dir == self.session.settings.dir


def find_selection_option(config: pytest.Config) -> str | None:
    """Return an option or argument that may keep a test from running."""
    return _find_collection_option(config) or _find_given_option(config, _SELECTION_OPTIONS)


def _find_collection_option(config: pytest.Config) -> str | None:
    """Return an option or argument that may keep a test from being collected."""
    if config.args_source == config.ArgsSource.ARGS:
        return "a path argument"
    if config.invocation_params.dir != config.rootpath:
        return "running from a directory other than pytest's rootdir"
    for override in config.getoption("override_ini", None) or ():
        if override.startswith(_COLLECTION_SETTINGS):
            return f"-o {override}"
    return _find_given_option(config, _COLLECTION_OPTIONS)


def _find_given_option(config: pytest.Config, options: dict[str, str]) -> str | None:
    """Ignore the values from `addopts`: they define the project's default run."""
    names = [name for name in options if getattr(config.option, name, None)]
    if names and (addopts := config.getini("addopts")):
        defaults = parse_arguments(config, addopts)
        names = [name for name in names if getattr(config.option, name) != getattr(defaults, name, None)]
    return options[names[0]] if names else None


def get_test_name(node: pytest.Item | pytest.Collector, *, has_group_suffix: bool) -> str:
    """Return `::Class::test[parameters]`, or an empty string for a file or a directory."""
    name = "".join(node.nodeid.partition("::")[1:])
    # xdist's `--dist loadgroup` appends `@group`.
    if has_group_suffix and name.rfind("@") > name.rfind("]"):
        name = name.rpartition("@")[0]
    if "[" not in name:
        return name
    for parameter, value in getattr(getattr(node, "callspec", None), "params", {}).items():
        if parameter.startswith("__flakefinder_"):
            name = _remove_parameter_id(name, str(value), is_first=True)
        elif parameter == "__pytest_repeat_step_number":
            marker = node.get_closest_marker("repeat")
            count = int(marker.args[0]) if marker else node.config.option.count
            name = _remove_parameter_id(name, f"{value + 1}-{count}", is_first=False)
    return redact_test_id(name)


def _remove_parameter_id(name: str, parameter_id: str, *, is_first: bool) -> str:
    """pytest-flakefinder parametrizes before other plugins, and pytest-repeat after them."""
    function, _, parameters = name.partition("[")
    split = str.partition if is_first else str.rpartition
    before, found, after = split(f"-{parameters[:-1]}-", f"-{parameter_id}-")
    if not found:
        return name
    return f"{function}[{f'{before}-{after}'[1:-1]}]" if before or after else function
