"""Makes counts bypass vcrpy and cassetter, and reports which cassettes a test uses."""

from types import ModuleType
from typing import Any

from tokvcr import state
from tokvcr.integrations.active_cassettes import vcrpy_cassettes
from tokvcr.patching.capture import get_passthrough, is_count_url
from tokvcr.patching.compat import iter_frames
from tokvcr.patching.wrappers import require_attributes, wrap_method

# The modules of the cassette libraries whose patches run before tokvcr's patch of the same HTTP library.
_OUTER_PATCH_MODULES = (
    "vcr.stubs",
    "vcr.stubs.aiohttp_stubs",
    "cassetter.intercept._aiohttp",
    "cassetter.intercept._requests",
    "cassetter.intercept._urllib3",
)


def patch_vcrpy(module: ModuleType) -> None:
    def skip_counts(original: Any, cassette: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_sending_count() or (request.method.upper() == "POST" and _is_intercepted_below(request.uri)):
            return None
        return original(cassette, request, *args, **kwargs)

    # vcrpy forwards a request that it cannot play and that its filter drops.
    for name in ("can_play_response_for", "filter_request", "append"):
        require_attributes("vcr", module, f"Cassette.{name}")
        wrap_method(module.Cassette, name, skip_counts)
    wrap_method(module.Cassette, "__init__", _init_cassette)
    require_attributes("vcr", module, "CassetteContextDecorator")
    wrap_method(module.CassetteContextDecorator, "__enter__", _enter_cassette)
    wrap_method(module.CassetteContextDecorator, "__exit__", _exit_cassette)


def patch_cassetter(module: ModuleType) -> None:
    def should_bypass(original: Any, cassette: Any, uri: str) -> Any:
        return _is_sending_count() or _is_intercepted_below(uri) or original(cassette, uri)

    require_attributes("cassetter", module, "Cassette.should_bypass(uri)")
    wrap_method(module.Cassette, "should_bypass", should_bypass)
    wrap_method(module.Cassette, "__init__", _init_cassette)


def patch_cassetter_grpc(module: ModuleType) -> None:
    def get_cassette(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        return None if _is_sending_count() and not get_passthrough() else original(*args, **kwargs)

    require_attributes("cassetter", module, "get_current_cassette")
    wrap_method(module, "get_current_cassette", get_cassette)


def _is_sending_count() -> bool:
    if (passthrough := get_passthrough()) and passthrough.uses_cassettes:
        return False
    # gRPC fetches its token in a thread of its own, which does not inherit context variables.
    handler = state.get_current_handler()
    return state.bypass_interception.get() or bool(
        handler and handler.is_recording and any(iter_frames("google.auth.transport.grpc"))
    )


def _is_intercepted_below(uri: str) -> bool:
    if not is_count_url(uri) or not (handler := state.get_handler()):
        return False
    from tokvcr.integrations.passthrough import is_intercepted

    # Exact names: the httpx stubs, which are also in `vcr.stubs`, run after tokvcr's patch.
    callers = {frame.f_globals["__name__"] for frame in iter_frames("vcr", "cassetter")}
    return not callers.isdisjoint(_OUTER_PATCH_MODULES) and is_intercepted(handler, uri)


def _init_cassette(original: Any, cassette: Any, path: Any, *args: Any, **kwargs: Any) -> None:
    original(cassette, path, *args, **kwargs)
    if handler := state.get_current_handler():
        # pytest-recording also reads the cassettes that the marker names.
        extra_paths = getattr(kwargs.get("persister"), "extra_paths", ())
        handler.add_cassettes([str(path), *map(str, extra_paths)])


def _enter_cassette(original: Any, context: Any) -> Any:
    vcrpy_cassettes[context] = cassette = original(context)
    return cassette


def _exit_cassette(original: Any, context: Any, *args: Any) -> Any:
    vcrpy_cassettes.pop(context, None)
    return original(context, *args)
