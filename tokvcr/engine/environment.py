"""The provider variables at the start of the run, restored while tokvcr sends with its own client."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tokvcr.manifests import ENVIRONMENT_PREFIXES


def _get_provider_variables(environ: Mapping[str, str] | None = None) -> dict[str, str]:
    environ = os.environ if environ is None else environ
    return {name: environ[name] for name in environ if name.startswith(ENVIRONMENT_PREFIXES)}


class InitialEnvironment:
    """The SDKs read credentials at their first call and take no mapping, so `os.environ` has to change."""

    def __init__(self, environ: Mapping[str, str] | None = None) -> None:
        self.variables = _get_provider_variables(environ)
        self._saved_variables: Mapping[str, str] = {}
        self._reference_count = 0
        self._lock = threading.Lock()

    def add_new_variables(self, environ: Mapping[str, str] | None = None) -> None:
        """Include variables that a conftest added (from `.env`, say), but not those that it changed."""
        self.variables = _get_provider_variables(environ) | self.variables

    def list_changed_variables(self) -> list[str]:
        current = _get_provider_variables()
        return sorted(name for name in current if current[name] != self.variables.get(name))

    @contextmanager
    def restore_variables(self) -> Iterator[None]:
        with self._lock:
            self._reference_count += 1
            if self._reference_count == 1:
                self._saved_variables = _replace_variables(self.variables)
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if not self._reference_count:
                    _replace_variables(self._saved_variables)


def _replace_variables(variables: Mapping[str, str]) -> dict[str, str]:
    previous = _get_provider_variables()
    for name in previous.keys() - variables.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in variables.items() if previous.get(name) != value})
    return previous
