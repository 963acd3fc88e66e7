"""Parses the configuration of one MCP server."""

import os
import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from tokvcr.errors import SettingsError

_IMPORT_PATH = re.compile(r"[\w.]+:[\w.]+")
_URL_PREFIX = re.compile(r"https?://", re.IGNORECASE)
_MAX_TIMEOUT = 3600


class ServerConfig(Struct, forbid_unknown_fields=True):
    """Exactly one of `command`, `url`, `import_path` and `path` is set."""

    command: str | list[str] = ""
    args: list[str] = []
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}
    import_path: str = ""
    path: str = ""
    timeout: Annotated[float, Meta(gt=0, le=_MAX_TIMEOUT)] = 30

    @property
    def argv(self) -> list[str]:
        return [*([self.command] if isinstance(self.command, str) else self.command), *self.args]


def parse_config(spec: Any) -> ServerConfig:
    match spec:
        case str() if _URL_PREFIX.match(spec):
            spec = {"url": spec}
        case str() if _IMPORT_PATH.fullmatch(spec):
            spec = {"import_path": spec}
        case str():
            spec = {"path": spec}
        case list() | tuple():
            spec = {"command": spec}
    try:
        config = msgspec.convert(spec, ServerConfig)
    except msgspec.ValidationError as error:
        raise SettingsError(f"invalid configuration: {error}.") from None
    if sum(map(bool, (config.command, config.url, config.import_path, config.path))) != 1:
        raise SettingsError("set exactly one of `command`, `url`, `import_path` and `path`.")
    for field, required in (("args", "command"), ("env", "command"), ("headers", "url")):
        if getattr(config, field) and not getattr(config, required):
            raise SettingsError(f"`{field}` requires `{required}`.")
    if config.import_path and not _IMPORT_PATH.fullmatch(config.import_path):
        raise SettingsError(f"import_path must be 'module:attribute', not {config.import_path!r}.")
    return config


def expand_variables(config: ServerConfig) -> ServerConfig:
    """Replace each `${NAME}` in `url`, `headers` and `env` with the environment variable's value."""
    return msgspec.structs.replace(
        config,
        url=_expand_text(config.url),
        headers={name: _expand_text(value) for name, value in config.headers.items()},
        env={name: _expand_text(value) for name, value in config.env.items()},
    )


def _expand_text(text: str) -> str:
    try:
        return re.sub(r"\$\{(\w+)\}", lambda match: os.environ[match[1]], text)
    except KeyError as error:
        raise SettingsError(f"the environment variable {error.args[0]} is not set.") from None
