"""Record Claude token counts once, replay them offline, and fail the build when they grow.

PYTEST_DONT_REWRITE: a process that a run starts imports this before its own pytest could rewrite it.
"""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tokvcr.api.cache import simulate_cache
    from tokvcr.api.count import Count
    from tokvcr.api.models import model_info
    from tokvcr.api.tokens import Tokens, estimate, use
    from tokvcr.budget import Budget
    from tokvcr.errors import FixtureMiss, RequestError, RequestRefused, TokvcrError
    from tokvcr.models.info import ModelInfo

__all__ = [
    "Budget",
    "Count",
    "FixtureMiss",
    "ModelInfo",
    "RequestError",
    "RequestRefused",
    "Tokens",
    "TokvcrError",
    "estimate",
    "model_info",
    "simulate_cache",
    "use",
]

# Distinguishes a program's own `os.chdir` from its initial working directory.
try:
    _INITIAL_DIRECTORY = os.getcwd()
except OSError:
    _INITIAL_DIRECTORY = ""

# Imported on first use: every pytest run, and every process that it starts, imports this package.
_EXPORTS = {
    "budget": ("Budget",),
    "api.cache": ("simulate_cache",),
    "api.count": ("Count",),
    "api.tokens": ("Tokens", "estimate", "use"),
    "errors": ("FixtureMiss", "RequestError", "RequestRefused", "TokvcrError"),
    "models.info": ("ModelInfo",),
    "api.models": ("model_info",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(__import__(f"{__name__}.{module}", fromlist=[name]), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
