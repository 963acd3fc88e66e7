"""Parses budgets and tolerances, such as `12,000`, `1.5k`, `spend 2M tokens`, `10%`."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Self

STOP_AT_PERCENT = 90
SMALL_STEP = 500
SMALL_STEPS_TO_STALL = 3

_MAX_TEXT_LENGTH = 100
_POWERS = {"": 0, "k": 3, "thousand": 3, "m": 6, "million": 6, "b": 9, "billion": 9}
_PERCENT = ("%", "percent")
_NUMBER = r"\.?\d+(?:[.,_'’]\d+| \d{3}(?!\d))*"
_AMOUNT = rf"""(?x)
    (?:(?:spend|use)\ ?)? (?:\+\ ?)?
    (?P<number>{_NUMBER.replace(" ", "[ ]")}) \ ?
    (?P<unit>{"|".join((*_PERCENT, *_POWERS))})
    (?:\ ?tokens?)? [.!]?
"""
_INTEGER_PART = r"\d*|\d+(?:_\d+)+|(?!0)\d{1,3}([, '’])\d{3}(?:\1\d{3})*"


class _Amount:
    """Either a number of tokens or a share, where 10% is 0.1."""

    def __init__(self, tokens: int | None = None, share: Decimal | None = None) -> None:
        if (tokens is None) == (share is None):
            raise ValueError(f"tokens={tokens!r}, share={share!r}: pass exactly one of them.")
        self.tokens = tokens
        self.share = share

    @classmethod
    def parse(cls, value: int | str | Self) -> Self:
        if isinstance(value, cls):
            return value
        try:
            return cls(*_parse_amount(value))
        except ValueError as error:
            excerpt = value[:_MAX_TEXT_LENGTH] if isinstance(value, str) else value
            raise ValueError(f"{excerpt!r} is not a {cls.__name__.lower()}: {error}") from None

    def _compute_tokens(self, total: int) -> int:
        if self.share is None:
            return self.tokens or 0
        # Integer arithmetic, because the application under test may have changed the decimal context.
        numerator, denominator = self.share.as_integer_ratio()
        return int(total) * numerator // denominator

    def __str__(self) -> str:
        if self.share is None:
            return f"{self.tokens:,} token{'' if self.tokens == 1 else 's'}"
        return f"{self.share:%}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}.parse({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return NotImplemented
        return (self.tokens, self.share) == (other.tokens, other.share)

    def __hash__(self) -> int:
        return hash((self.tokens, self.share))


class Tolerance(_Amount):
    """How far a count may grow."""

    def compute_allowed_growth(self, base: int) -> int:
        """Return the tokens of growth allowed over `base`, rounded down."""
        return self._compute_tokens(base)


class Budget(_Amount):
    """A limit in tokens or as a share of a model's window, and what a loop has spent of it."""

    def __init__(self, tokens: int | None = None, share: Decimal | None = None) -> None:
        super().__init__(tokens, share)
        if (tokens or share or 0) <= 0:
            raise ValueError("it must be more than zero.")
        if share and share > 1:
            raise ValueError("a share of the window cannot be over 100%.")
        self.spent = 0
        self._small_steps = 0

    def limit(self, window: int | None = None) -> int:
        """Return the budget in tokens. A share needs the model's window, and is rounded down."""
        if self.share is not None and window is None:
            raise ValueError(
                f"a budget of {self} is a share of a model's window, which is not known here. "
                "Give it in tokens, as in Budget.parse(budget.limit(window))."
            )
        return self._compute_tokens(window or 0)

    @property
    def remaining(self) -> int:
        return max(self.limit() - self.spent, 0)

    def spend(self, tokens: int) -> None:
        """Record one step of a loop."""
        self.spent += _validate_token_count("tokens", tokens)
        self._small_steps = self._small_steps + 1 if tokens < SMALL_STEP else 0

    @property
    def should_continue(self) -> _CallableBool:
        """True while under 90% is spent, unless the last three steps each added under 500 tokens.

        `should_continue(total)` first records the step that brought the running total to `total`.
        """
        return _CallableBool(self._should_continue)

    def _should_continue(self, total: int | None) -> bool:
        limit = self.limit()
        if total is not None:
            if _validate_token_count("total", total) < self.spent:
                raise ValueError(
                    f"total cannot decrease from {self.spent:,} to {total:,}. "
                    "To record the tokens of one step, use spend()."
                )
            self.spend(total - self.spent)
        return self.spent * 100 < limit * STOP_AT_PERCENT and self._small_steps < SMALL_STEPS_TO_STALL


class _CallableBool:
    """A boolean with or without a call. An uncalled method is always true, so a loop would never end."""

    def __init__(self, evaluate: Callable[[int | None], bool]) -> None:
        self._evaluate = evaluate

    def __call__(self, total: int | None = None) -> bool:
        return self._evaluate(total)

    def __bool__(self) -> bool:
        return self()

    def __eq__(self, other: object) -> bool:
        return self() == other

    def __repr__(self) -> str:
        return repr(self())


def _validate_token_count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise ValueError(f"{name} must be an integer number of tokens, not {type(value).__name__}.")
    if value < 0:
        raise ValueError(f"{name} cannot be negative, but is {value:,}.")
    return int(value)


def _parse_amount(value: object) -> tuple[int | None, Decimal | None]:
    if isinstance(value, float):
        raise ValueError('a float is ambiguous. Pass an integer, or a percentage as a string, such as "2%".')
    if not isinstance(value, str):
        return _validate_token_count("it", value), None

    text = _normalize_text(value)
    amount = re.fullmatch(_AMOUNT, text)
    if not amount:
        raise ValueError(_describe_parse_error(text))
    number, unit = amount.group("number", "unit")
    digits, scale = _parse_number(number, unit)
    if unit in _PERCENT:
        return None, Decimal(f"{digits}e-{scale + 2}")
    tokens, fraction = divmod(digits * 10 ** _POWERS[unit], 10**scale)
    if fraction:
        raise ValueError("it has a fraction of a token. For a share, add %.")
    return tokens, None


def _normalize_text(text: str) -> str:
    if len(text) > _MAX_TEXT_LENGTH:
        raise ValueError(f"it is too long (over {_MAX_TEXT_LENGTH} characters).")
    for character in text:
        # NFKC would convert 10³ to 103.
        if character.isnumeric() and not character.isdecimal():
            raise ValueError(f"{character} is not a plain digit.")
    visible = "".join(character for character in text if unicodedata.category(character) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", visible).lower().split())


def _parse_number(number: str, unit: str) -> tuple[int, int]:
    """Return the digits as one integer, and the number of decimal places."""
    integer, _, fraction = number.partition(".")
    if not re.fullmatch(_INTEGER_PART, integer) or not re.fullmatch(r"\d*", fraction):
        raise ValueError(
            "its separators are ambiguous. Use a point for decimals (1.5k), "
            "and a comma only between groups of three digits (1,500)."
        )
    if not unit and re.fullmatch(r"(?!0)\d{1,3}\.\d{3}", number):
        raise ValueError(
            f"the point is ambiguous, as it may mark decimals or thousands. Write {integer},{fraction}."
        )
    return int(re.sub(r"\D", "", number)), len(fraction)


def _describe_parse_error(text: str) -> str:
    numbers = re.findall(_NUMBER, text)
    if re.search(r"\de[+-]?\d", text):
        return "it has an exponent. Write the digits out, or use k, M or B."
    if len(numbers) > 1:
        return "it has more than one amount."
    if re.search(r"[-−–] ?\.?\d", text):
        return "it cannot be negative."
    cause = "the words or signs around the number are not understood" if numbers else "it has no number"
    return f"{cause}. Write it like 12000, 1.5k, 2M tokens or 10%."
