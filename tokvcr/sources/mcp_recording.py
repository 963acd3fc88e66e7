"""Records and replays the listing of a remote MCP server."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

import msgspec

from tokvcr.core.json_types import parse_json
from tokvcr.errors import NewerFormatError, StoreError
from tokvcr.filesystem import read_bytes, write_atomically
from tokvcr.redaction.secrets import REDACTED, collect_secret_values, is_secret_field
from tokvcr.sources.mcp_config import ServerConfig
from tokvcr.sources.mcp_listing import Listing, parse_listing
from tokvcr.text.decoding import decode_text

_FORMAT = 1
_CREDENTIAL_NAME = re.compile("auth|cookie|key|token|secret|session|signature", re.IGNORECASE)
_MIN_SECRET_LENGTH = 8
_REMEDY = "Record it with FORCE_VCR=1."
# Set by a server, and read by Claude Code. Other `_meta` entries are not stored.
ALWAYS_LOAD_KEY = "anthropic/alwaysLoad"


def get_recording_path(store: Path, name: str) -> Path:
    return store / f"token-mcp-{quote(name, safe='')}.json"


def read_recording(path: Path, config: ServerConfig) -> Listing:
    if (content := read_bytes(path)) is None:
        raise StoreError(f"its listing is not recorded in {path}. {_REMEDY}")
    try:
        data = parse_json(decode_text(content))
        _check_format(path, data)
        listing = parse_listing(data)
    except ValueError as error:
        raise StoreError(f"cannot read {path}: {str(error).rstrip('.')}. {_REMEDY}") from None
    if data.get("endpoint_digest") != _compute_digest(config):
        raise StoreError(f"`url` or `headers` changed after {path} was recorded. {_REMEDY}")
    return listing


def write_recording(path: Path, config: ServerConfig, listing: Listing, secrets: set[str]) -> None:
    """Replaces each of `secrets` that the server repeated in `listing`."""
    try:
        previous = parse_json(read_bytes(path) or b"{}")
    except ValueError:
        previous = None
    _check_format(path, previous)
    result = msgspec.to_builtins(listing)
    for tool in result["tools"]:
        if tool.pop("_meta", {}).get(ALWAYS_LOAD_KEY) is True:
            tool["_meta"] = {ALWAYS_LOAD_KEY: True}
    data = {"format": _FORMAT, "endpoint_digest": _compute_digest(config), **_redact_values(result, secrets)}
    write_atomically(path, f"{json.dumps(data, indent=2)}\n".encode(), overwrite=True)


def collect_secrets(config: ServerConfig) -> set[str]:
    """Return the URL and the credentials of `config`, whose variables are expanded."""
    url = urlsplit(config.url)
    values = {config.url, url.password or "", *collect_secret_values(os.environ)}
    for name, value in (*config.headers.items(), *config.env.items(), *parse_qsl(url.query)):
        if _is_credential(name):
            # The second value is the credential without a scheme such as "Bearer".
            values |= {value, value.rpartition(" ")[2]}
    return {value for value in values if len(value) >= _MIN_SECRET_LENGTH}


def _check_format(path: Path, data: Any) -> None:
    match data:
        case {"format": int(version)} if version > _FORMAT:
            raise NewerFormatError(f"{path} has format {version}. Upgrade tokvcr.")


def _is_credential(name: str) -> bool:
    return is_secret_field(name) or _CREDENTIAL_NAME.search(name) is not None


def _compute_digest(config: ServerConfig) -> str:
    """Identify the endpoint without its credentials. A query parameter or a header can select tools."""
    url = urlsplit(config.url)
    pairs = [pair for pair in (*parse_qsl(url.query), *config.headers.items()) if not _is_credential(pair[0])]
    endpoint = [url.netloc.rpartition("@")[2], url.path, sorted(pairs)]
    return hashlib.sha256(json.dumps(endpoint).encode()).hexdigest()[:8]


def _redact_values(value: Any, secrets: set[str]) -> Any:
    # Not `redact_json`: it also replaces example values in descriptions, which would change the count.
    if isinstance(value, dict):
        return {name: _redact_values(item, secrets) for name, item in value.items()}
    if isinstance(value, list):
        return [_redact_values(item, secrets) for item in value]
    if isinstance(value, str):
        for secret in sorted(secrets, key=lambda secret: (-len(secret), secret)):
            value = value.replace(secret, REDACTED)
    return value
