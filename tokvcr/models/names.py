"""Canonicalizes the model names of providers, gateways and users."""

import re
from functools import lru_cache

from tokvcr.core.registry import match_model
from tokvcr.manifests import MANIFESTS, MODEL_PREFIXES, VENDORS

PROFILE_PREFIXES = ("us", "eu", "apac", "jp", "au", "ca", "in", "global", "us-gov")

# Not compiled here: replay imports this module, and often uses none of the patterns.
_BEDROCK_ID = (
    rf"(?:(?P<profile>{'|'.join(PROFILE_PREFIXES)})\.)?"
    rf"(?P<vendor>{'|'.join(VENDORS)}|openai|qwen|deepseek|google)\.(?P<model>.+)"
)
_PROVIDER = rf"^[a-z_-]+:(?=[a-z.-]*(?:{'|'.join(MODEL_PREFIXES)}|gpt|gemini|qwen|deepseek|o\d))"
_SUFFIX = r"""(?x)(?:
        @[\w-]* | \[\w+\] | [-:]latest | :free | -maas
        | -v\d+:\d+(?::\d+k)? | -\d+:\d+ | -00\d
        | -20\d{6} | -20\d\d-\d\d-\d\d | -\d{4} | (?<=-preview)-\d\d-(?:\d\d|\d{4})
        | [-:._](?:i?q\d(?:_[a-z0-9]+)* | (?:nv|mx)?fp\d+ | b?f16 | int[48] | [48]-?bit | w\da\d+
                  | awq | gptq | gguf | mlx | bnb)
    )$"""


@lru_cache(maxsize=4096)
def canonicalize_name(name: str) -> str:
    """`us.anthropic.claude-haiku-4-5-20251001-v1:0` and `Claude-Haiku-4.5` are `claude-haiku-4-5`."""
    model = strip_prefix(name)
    while (stripped := re.sub(_SUFFIX, "", model)) and stripped != model:
        model = stripped
    return match_model(model).canonicalize_name(model)


def find_vendor(name: str) -> str | None:
    """Return the vendor of the model `name`, if it has a provider package."""
    model = canonicalize_name(name)
    return next((entry.vendor for entry in MANIFESTS if model.startswith(entry.model_prefixes)), None)


def strip_prefix(name: str) -> str:
    """Return the name in lower case, without its provider, path, ARN or profile."""
    model = _get_last_segment(name)
    bedrock = re.fullmatch(_BEDROCK_ID, model)
    if not bedrock:
        return model
    return f"deepseek-{bedrock['model']}" if bedrock["vendor"] == "deepseek" else bedrock["model"]


def is_bedrock_id(name: str) -> bool:
    return re.fullmatch(_BEDROCK_ID, _get_last_segment(name)) is not None


def get_profile_prefix(name: str) -> str | None:
    """Return the `us` of `us.anthropic.claude-sonnet-4-6`, inside an ARN too."""
    bedrock = re.fullmatch(_BEDROCK_ID, _get_last_segment(name))
    return bedrock["profile"] if bedrock else None


@lru_cache(maxsize=4096)
def _get_last_segment(name: str) -> str:
    path = "-".join(name.lower().split()).replace("%3a", ":").replace("%2f", "/")
    return re.sub(_PROVIDER, "", path.rpartition("/")[2])
