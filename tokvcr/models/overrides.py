"""Reads a model's entries in the `models` setting."""

from tokvcr.config.settings import ModelSetting, Settings
from tokvcr.models.names import canonicalize_name


def get_overrides(name: str, settings: Settings | None) -> tuple[str, ModelSetting]:
    """Return the model that `name` maps to, and its configured values. Those of `name` take precedence."""
    if settings is None or not settings.models:
        return name, ModelSetting()
    model = settings.resolve_model(name)
    values = {}
    for key in (canonicalize_name(model), model, name):
        entry = settings.get_model_setting(key)
        # An entry that maps to another model describes that model.
        if entry and (key == name or entry.model is None):
            values.update({field: value for field, value in entry._asdict().items() if value is not None})
    return model, ModelSetting(**values)
