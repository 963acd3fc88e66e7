"""Claude's model names, and the values that genai-prices lacks, from `facts.toml`."""

import os
import re
from typing import Any

from tokvcr.core.models import ModelFamily, ModelSpec
from tokvcr.errors import SettingsError
from tokvcr.models.names import canonicalize_name
from tokvcr.models.specs import read_specs

SPECS_FILE = os.path.join(os.path.dirname(__file__), "facts.toml")
MIN_THINKING_BUDGET = 1024
DEFAULT_THINKING_BUDGET = 10_000
_ADAPTIVE_ONLY_FROM = (4, 7)
_KEEP_THINKING_FROM = (4, 6)
_FIRST_TO_KEEP_THINKING = "claude-opus-4-5"

# Not compiled here: replay imports this module, and often uses none of the patterns.
_OTHER_VENDORS = (
    r"(?:chat)?gpt-?(?:\d|oss|image|realtime|audio)|o\d(?:-|$)|codex-|text-(?:embedding|davinci)-"
    r"|(?:gemini|gemma|qwen|qwq|deepseek|(?:meta-)?llama|mi[sx]tral|codestral|grok|kimi|glm|minimax)(?![a-z])"
    r"|command-[ra]\b|nova-(?:\d|micro|lite|pro|premier)|phi-?\d"
)
_VERSION = r"(?P<major>\d{1,2})(?:[-.](?P<minor>\d{1,2}))?"
_CLAUDE_NAMES = (
    rf"claude-(?P<family>[a-z]+)-{_VERSION}(?:-20\d{{6}})?(?:-v\d+)?",
    rf"claude-{_VERSION}-(?P<family>[a-z]+)(?:-20\d{{6}})?(?:-v\d+)?",
)


class ClaudeSpec(ModelSpec, frozen=True):
    top_effort_without_thinking: str | None = None
    rejects_forced_tool_choice: bool = False
    # The date and the `v2` in Bedrock and Vertex ids.
    snapshot: str | None = None
    revision: int | None = None

    @property
    def needs_adaptive_thinking(self) -> bool:
        modes = self.thinking_modes or self.assumed_thinking_modes
        return "adaptive" in modes and "enabled" not in modes


class ClaudeModels(ModelFamily):
    def canonicalize_name(self, name: str) -> str:
        if not (claude := _match_claude(name)):
            return super().canonicalize_name(name)
        version = "-".join(part for part in claude.group("major", "minor") if part and part != "0")
        # The family moved ahead of the version with Claude 4.
        if int(claude["major"]) < 4:
            return f"claude-{version}-{claude['family']}"
        return f"claude-{claude['family']}-{version}"

    def load_specs(self) -> dict[str, ClaudeSpec]:
        return read_specs(SPECS_FILE, ClaudeSpec)

    def find_spec(self, name: str) -> ClaudeSpec:
        if spec := self.load_specs().get(name):
            return spec
        if (parse_claude_version(name) or (0, 0)) >= _ADAPTIVE_ONLY_FROM:
            return ClaudeSpec(assumed_thinking_modes=("adaptive",))
        return ClaudeSpec()

    def build_default_thinking(self, modes: tuple[str, ...]) -> dict[str, Any]:
        if "adaptive" in modes:
            return {"type": "adaptive"}
        if "enabled" in modes and (budget := _read_thinking_budget()):
            return {"type": "enabled", "budget_tokens": budget}
        return {"type": "disabled"}


MODELS = ClaudeModels()


def get_claude_spec(model: str) -> ClaudeSpec:
    return MODELS.find_spec(canonicalize_name(model))


def keeps_thinking(model: str) -> bool:
    """Return whether earlier turns' thinking blocks stay in the prompt. True for a model with no version."""
    name = canonicalize_name(model)
    version = parse_claude_version(name)
    return version is None or version >= _KEEP_THINKING_FROM or name == _FIRST_TO_KEEP_THINKING


def parse_claude_version(name: str) -> tuple[int, int] | None:
    claude = _match_claude(canonicalize_name(name))
    return (int(claude["major"]), int(claude["minor"] or 0)) if claude else None


def is_other_vendor(name: str) -> bool:
    """Return whether `name` is of a known family other than Claude. An unknown name may be an alias."""
    return "claude" not in name.lower() and re.match(_OTHER_VENDORS, canonicalize_name(name)) is not None


def _match_claude(model: str) -> re.Match[str] | None:
    dashed = model.replace("_", "-")
    return re.fullmatch(_CLAUDE_NAMES[0], dashed) or re.fullmatch(_CLAUDE_NAMES[1], dashed)


def _read_thinking_budget() -> int:
    text = os.environ.get("MAX_THINKING_TOKENS", "").strip()
    if not text:
        return DEFAULT_THINKING_BUDGET
    if not text.isdecimal() or 0 < int(text) < MIN_THINKING_BUDGET:
        raise SettingsError(
            f"MAX_THINKING_TOKENS={text!r} is not a thinking budget. "
            f"Set it to an integer of at least {MIN_THINKING_BUDGET}, or to 0 to disable thinking."
        )
    return int(text)
