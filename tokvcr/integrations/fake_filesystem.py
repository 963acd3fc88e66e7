"""Keeps pyfakefs from replacing the file system functions of tokvcr, or unloading its modules."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from tokvcr import state
from tokvcr.patching.wrappers import raise_unsupported_sdk, require_attributes, wrap_method

# No test runs these, and they import large libraries.
_UNNEEDED_MODULES = ("tokvcr.__main__", "tokvcr.cli", "tokvcr.importers", "tokvcr.reports.html")


def patch(module: ModuleType) -> None:
    def set_up(original: Any, patcher: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Creating the session resolves paths, which must be real.
        state.get_current_session()
        patcher.SKIPMODULES.update(_import_package())
        return original(patcher, *args, **kwargs)

    # `filesystem.use_real_filesystem` needs the last three, and `PATCHER`.
    names = ("setUp", "SKIPMODULES", "is_patching", "pause", "resume")
    require_attributes("pyfakefs", module, *(f"Patcher.{name}" for name in names))
    if not hasattr(module.Patcher, "PATCHER"):
        raise_unsupported_sdk("pyfakefs", "Patcher.PATCHER")
    wrap_method(module.Patcher, "setUp", set_up)


@cache
def _import_package() -> list[ModuleType]:
    """pyfakefs unloads each module that is first imported during its test, which would duplicate classes."""
    from pkgutil import walk_packages

    names = (entry.name for entry in walk_packages(import_module("tokvcr").__path__, "tokvcr."))
    return [import_module(name) for name in names if not name.startswith(_UNNEEDED_MODULES)]
