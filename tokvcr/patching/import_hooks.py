"""Patches each library as it is imported. tokvcr never imports one to patch it, and never unpatches."""

import sys

from tokvcr.manifests import PATCHES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# Maps a module name to the function, relative to `tokvcr`, that patches the module.
_INTEGRATION_PATCHES = {
    "httpx": "integrations.http_patches.patch_httpx",
    "httpx2": "integrations.http_patches.patch_httpx",
    "requests.sessions": "integrations.http_patches.patch_requests",
    "httpcore": "integrations.http_patches.patch_httpcore",
    "httpcore2": "integrations.http_patches.patch_httpcore",
    "urllib3.connectionpool": "integrations.http_patches.patch_urllib3",
    "http.client": "integrations.http_patches.patch_http_client",
    "aiohttp.connector": "integrations.http_patches.patch_aiohttp",
    "aiohttp.client": "integrations.generation_patches.patch_aiohttp",
    "urllib.request": "integrations.generation_patches.patch_urllib",
    "cassetter.intercept._requests": "integrations.generation_patches.patch_cassetter_requests",
    "cassetter.intercept._urllib3": "integrations.generation_patches.patch_cassetter_urllib3",
    "vcr.cassette": "integrations.cassettes.patch_vcrpy",
    "cassetter.cassette": "integrations.cassettes.patch_cassetter",
    "cassetter.intercept._grpc": "integrations.cassettes.patch_cassetter_grpc",
    "pyfakefs.fake_filesystem_unittest": "integrations.fake_filesystem.patch",
    "subprocess": "integrations.processes.patch",
    "multiprocessing.process": "integrations.processes.patch_multiprocessing",
}
# Several providers may patch one module.
_PATCHES = (*PATCHES, *_INTEGRATION_PATCHES.items())
_PATCHED_MODULES = dict.fromkeys(name for name, _ in _PATCHES)


def install_import_hooks() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    for name in _PATCHED_MODULES:
        # A suite sets an entry to `None` to simulate an uninstalled package.
        if (module := sys.modules.get(name)) is not None:
            _apply_patch(name, module)


def _apply_patch(name: str, module: ModuleType) -> None:
    # A stub that a suite put in `sys.modules` sends nothing.
    if vars(module).get("__spec__") is None or vars(module).get("_patched_by_tokvcr") is module.__spec__:
        return
    for target, function_path in _PATCHES:
        if target == name:
            patch_module, function_name = function_path.rsplit(".", 1)
            getattr(__import__(f"tokvcr.{patch_module}", fromlist=[function_name]), function_name)(module)
    vars(module)["_patched_by_tokvcr"] = module.__spec__


class _Finder:
    _pending_names: set[str] = set()  # noqa: RUF012

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another import hook may also iterate over `sys.meta_path`, and so re-enter this method.
        if name not in _PATCHED_MODULES or name in cls._pending_names:
            return None
        cls._pending_names.add(name)
        try:
            for finder in sys.meta_path:
                if spec := finder.find_spec(name, path, target):
                    if spec.loader:
                        spec.loader = _PatchingLoader(spec)  # type: ignore[assignment]
                    return spec
        finally:
            cls._pending_names.discard(name)
        return None


class _PatchingLoader:
    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        _apply_patch(self._spec.name, module)
