"""Formats numbers for every report format. Digits are added wherever rounding would hide a difference."""

_MAX_DIGITS = 9


def format_number(tokens: int | None) -> str:
    return "" if tokens is None else f"{tokens:,}"


def format_difference(before: int | None, after: int | None) -> str:
    if before is None or after is None:
        return ""
    return f"{after - before:+,}" if after != before else "0"


def format_growth(before: int | None, after: int | None) -> str:
    if not before or after is None:
        return ""
    return ("+" if after > before else "") + format_percentage(after - before, before)


def format_share(tokens: int, limit: int | None) -> str:
    if limit is None:
        return ""
    return f"{format_percentage(tokens, limit)} of {limit:,}" if limit else f"{tokens:,} of 0"


def format_percentage(part: int, whole: int) -> str:
    value = 100 * part / whole
    digits = 1
    while digits < _MAX_DIGITS and _is_misleading(round(value, digits), value):
        digits += 1
    return f"{value:,.{digits}f}%"


def _is_misleading(rounded: float, exact: float) -> bool:
    # Most limits are whole percentages, so 10.04% must not round to 10%, nor 99.99% to 100%.
    return rounded != exact and (rounded == 100 or (rounded.is_integer() and abs(rounded) < abs(exact)))


def format_dollars(*amounts: float | None) -> tuple[str, ...]:
    """Format `amounts` with enough decimals to distinguish them from each other and from zero."""
    # One amount of a cent or more is the usual case, and needs no extra decimals.
    if len(set(amounts)) == 1 and (amounts[0] or 0) >= 0.01:
        return (f"${amounts[0]:,.2f}",) * len(amounts)
    distinct = {0.0, *(round(amount, _MAX_DIGITS) for amount in amounts if amount)}
    digits = 2
    while len({round(amount, digits) for amount in distinct}) < len(distinct) and digits < _MAX_DIGITS:
        digits += 1
    return tuple("" if amount is None else f"${amount:,.{digits}f}" for amount in amounts)


def format_quantity(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
