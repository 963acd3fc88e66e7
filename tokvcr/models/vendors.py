"""Whether a request may move to another model without changing its provider."""

from tokvcr.config.settings import Settings
from tokvcr.core.registry import get_provider, get_vendor
from tokvcr.models.names import find_vendor
from tokvcr.models.overrides import get_overrides


def find_provider_change(
    settings: Settings, backend: str, old: str, new: str, *, allows_gateway: bool = True
) -> str | None:
    """Return an error message if `backend`, which counts the model `old`, cannot count the model `new`.

    With `allows_gateway`, a model that has a `window` in the `models` setting is taken to be served by it.
    """
    old_vendor, new_vendor = (find_vendor(settings.resolve_model(model)) for model in (old, new))
    if new_vendor in (None, old_vendor, get_vendor(backend)):
        return None
    if allows_gateway and get_overrides(new, settings)[1].window:
        return None
    family = get_provider(backend).model_family
    return (
        f"model={new!r} is from another provider, and the {backend} backend counts only {family} models. "
        f"A request cannot move between providers. Name one of the {family} models, or count a request "
        f"that is written for {new} with tokens.count(backend=...)."
    )
