"""Selects the backend for a model that a command names."""

from tokvcr.config.settings import Settings
from tokvcr.manifests import MANIFESTS
from tokvcr.models.names import find_vendor, is_bedrock_id


def select_backend(settings: Settings, model: str | None) -> str:
    """Return the `backend` setting, or the first backend of the vendor if `model` is another provider's."""
    name = settings.resolve_model(model or settings.model or "")
    # A model with its own entry in the settings may be served by a gateway.
    if is_bedrock_id(name) or settings.get_model_setting(name) is not None:
        return settings.backend
    for manifest in MANIFESTS:
        if settings.backend not in manifest.backends and manifest.vendor == find_vendor(name):
            return manifest.backends[0]
    return settings.backend
