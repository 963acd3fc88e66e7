"""`tokvcr.model_info`: a model's limits and prices, with the project's `models` setting applied."""

from tokvcr import state
from tokvcr.api.call_site import load_caller_settings
from tokvcr.models import info


def model_info(name: str, backend: str | None = None) -> info.ModelInfo:
    """Return the limits, prices and thinking support of a model, however its name is spelled."""
    session = state.get_current_session()
    settings = session.effective_settings if session else load_caller_settings()
    return info.model_info(name, backend or settings.backend, settings)
