"""The fake server's models. Independent of tokvcr's tables, so that tests cross-check the two."""

from typing import NamedTuple

BUDGET_MODES = ("enabled", "disabled")
ALL_MODES = ("adaptive", "enabled", "disabled")
OPTIONAL_ADAPTIVE_MODES = ("adaptive", "disabled")
ADAPTIVE_ONLY = ("adaptive",)


class Model(NamedTuple):
    name: str
    version: float
    thinking: tuple[str, ...]
    date: str = ""
    bedrock_suffix: str = ""

    @property
    def is_newer(self) -> bool:
        """Claude 4.7 and later have another tokenizer, and bedrock-runtime does not count for them."""
        return self.version >= 4.7

    @property
    def max_output(self) -> int:
        if self.version < 3.7:
            return 4096 if self.version == 3 else 8192
        if self.name in ("claude-opus-4", "claude-opus-4-1"):
            return 32_000
        return 64_000 if self.version < 4.6 else 128_000

    @property
    def efforts(self) -> tuple[str, ...]:
        if self.is_newer:
            return ("low", "medium", "high", "xhigh", "max")
        if self.version == 4.6:
            return ("low", "medium", "high", "max")
        return ("low", "medium", "high") if self.name == "claude-opus-4-5" else ()

    def get_ids(self, backend: str) -> set[str]:
        dated = f"{self.name}-{self.date}" if self.date else self.name
        if backend == "bedrock":
            return {f"anthropic.{dated}{self.bedrock_suffix}"}
        if backend == "mantle":
            return {f"anthropic.{self.name}"}
        if backend == "vertex":
            return {self.name, f"{self.name}@{self.date}" if self.date else self.name}
        alias = "-latest" if self.version < 4 else "-0" if self.version == 4 else ""
        return {self.name + alias, dated}


MODELS = (
    Model("claude-3-haiku", 3, ("disabled",), "20240307", "-v1:0"),
    Model("claude-3-5-haiku", 3.5, ("disabled",), "20241022", "-v1:0"),
    Model("claude-3-7-sonnet", 3.7, BUDGET_MODES, "20250219", "-v1:0"),
    Model("claude-sonnet-4", 4, BUDGET_MODES, "20250514", "-v1:0"),
    Model("claude-opus-4", 4, BUDGET_MODES, "20250514", "-v1:0"),
    Model("claude-opus-4-1", 4.1, BUDGET_MODES, "20250805", "-v1:0"),
    Model("claude-haiku-4-5", 4.5, BUDGET_MODES, "20251001", "-v1:0"),
    Model("claude-sonnet-4-5", 4.5, BUDGET_MODES, "20250929", "-v1:0"),
    Model("claude-opus-4-5", 4.5, BUDGET_MODES, "20251101", "-v1:0"),
    Model("claude-sonnet-4-6", 4.6, ALL_MODES),
    Model("claude-opus-4-6", 4.6, ALL_MODES, bedrock_suffix="-v1"),
    Model("claude-opus-4-7", 4.7, OPTIONAL_ADAPTIVE_MODES),
    Model("claude-opus-4-8", 4.8, OPTIONAL_ADAPTIVE_MODES),
    Model("claude-sonnet-5", 5, OPTIONAL_ADAPTIVE_MODES),
    Model("claude-opus-5", 5, OPTIONAL_ADAPTIVE_MODES),
    Model("claude-fable-5", 5, ADAPTIVE_ONLY),
    Model("claude-haiku-5-5", 5.5, OPTIONAL_ADAPTIVE_MODES),
    Model("claude-sonnet-5-5", 5.5, ("adaptive", "between_tools")),
    Model("claude-opus-5-5", 5.5, ADAPTIVE_ONLY),
    Model("claude-sonnet-5-6", 5.6, ADAPTIVE_ONLY),
    Model("claude-opus-5-6", 5.6, ADAPTIVE_ONLY),
)


def find_model(model_id: str, *backends: str) -> Model | None:
    """Return the model whose id on one of `backends` is `model_id`."""
    return next(
        (model for model in MODELS for backend in backends if model_id in model.get_ids(backend)), None
    )
