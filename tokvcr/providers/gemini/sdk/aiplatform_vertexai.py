"""Lets `vertexai`'s `GenerativeModel.count_tokens` replay without credentials."""

import sys
from functools import cached_property, partial
from types import ModuleType, SimpleNamespace
from typing import Any

from tokvcr import state
from tokvcr.patching.mock_detection import is_mock
from tokvcr.patching.wrappers import wrap_method

_V1_SERVICE = "google.cloud.aiplatform_v1.services.llm_utility_service.LlmUtilityService"
_V1BETA1_SERVICE = "google.cloud.aiplatform_v1beta1.services.prediction_service.PredictionService"
# By model class: the prefix of its client properties, and of the client classes that count.
_CLIENTS = {
    "_GenerativeModel": ("_prediction", _V1BETA1_SERVICE),
    "GenerativeModel": ("_llm_utility", _V1_SERVICE),
}


def patch(module: ModuleType) -> None:
    for class_name, (prefix, service) in _CLIENTS.items():
        model_type = getattr(module, class_name, object)
        for suffix, client_class in (("", f"{service}Client"), ("_async", f"{service}AsyncClient")):
            # Without this method, the release still replays, once it has found credentials.
            if (name := f"_gapic_count_tokens{suffix}") in vars(model_type):
                wrapper = partial(_count_tokens, module, f"{prefix}{suffix}_client", client_class)
                wrap_method(model_type, name, wrapper, is_async=bool(suffix))


def _count_tokens(
    module: Any, attribute: str, client_class: str, original: Any, model: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Pass a deferred client, since the model's own property searches for credentials first."""
    handler, config = state.get_handler(), module.aiplatform_initializer.global_config
    if (
        handler is None
        or handler.is_recording
        or attribute in vars(model)
        or not isinstance(getattr(type(model), attribute, None), cached_property)
        or getattr(config, "_credentials", True)
        or getattr(config, "api_key", None)
        or is_mock(config.create_client)
        or is_mock(sys.modules["google.auth"].default)
    ):
        return original(model, *args, **kwargs)
    module_name, _, class_name = client_class.rpartition(".")
    options = {"client_options": config.get_client_options(location_override=model._location)}
    if getattr(config, "_api_transport", None) == "rest" and "Async" not in class_name:
        options["transport"] = "rest"
    client = getattr(sys.modules[module_name], class_name)(**options)
    return original(SimpleNamespace(**{attribute: client}), *args, **kwargs)
