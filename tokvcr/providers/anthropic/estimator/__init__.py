"""Estimates token counts offline. An estimate is never exact, and never stored as a fixture."""

from tokvcr.core.request import Body
from tokvcr.providers.anthropic.estimator.changes import estimate_change as estimate_change
from tokvcr.providers.anthropic.estimator.constants import get_constants
from tokvcr.providers.anthropic.estimator.parts import select_prompt_betas as select_prompt_betas
from tokvcr.providers.anthropic.estimator.parts import split_request
from tokvcr.providers.anthropic.estimator.totals import get_method as get_method
from tokvcr.providers.anthropic.estimator.totals import sum_parts


def estimate_parts(
    model: str, body: Body, *, use_ctok: bool, strict: bool
) -> tuple[dict[str, int], dict[str, int]]:
    """By part: the estimated tokens, and the number of items of unknown size, for which `strict` raises.

    Without `use_ctok`, no optional package is used, so a PDF is of unknown size.
    """
    constants = get_constants(model)
    parts = split_request(body, constants, strict=strict, read_pdfs=use_ctok)
    unknown_counts = {label: len(part.unknown_sizes) for label, part in parts.items()}
    return sum_parts(parts, constants, use_ctok=use_ctok), unknown_counts
