import decimal
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokvcr.budget import Budget, Tolerance

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)


@pytest.mark.parametrize(
    ("value", "tokens"),
    [
        (12000, 12_000),
        ("12000", 12_000),
        ("12,000", 12_000),
        ("12_000", 12_000),
        ("12 000", 12_000),
        ("12\u00a0000\u202ftokens", 12_000),
        ("12'000", 12_000),
        ("１２，０００", 12_000),
        ("١٢٠٠٠", 12_000),
        ("\ufeff 12K\r\n", 12_000),
        ("1.5k", 1500),
        (".5k", 500),
        ("1.001k", 1001),
        ("1,500k", 1_500_000),
        ("+500k", 500_000),
        ("spend 2M tokens", 2_000_000),
        ("SPEND 2 Million Tokens.", 2_000_000),
        ("use 1b", 1_000_000_000),
        ("1 token", 1),
    ],
)
def test_budget_in_tokens(value, tokens):
    budget = Budget.parse(value)
    assert (budget.tokens, budget.share) == (tokens, None)
    assert budget.limit() == budget.limit(200_000) == tokens


@pytest.mark.parametrize(
    ("value", "share", "limit"),
    [
        ("10%", "0.1", 13_107),
        ("１０％", "0.1", 13_107),
        ("0.5 %", "0.005", 655),
        ("100 percent", "1", 131_072),
    ],
)
def test_budget_as_a_share_rounds_down(value, share, limit):
    budget = Budget.parse(value)
    assert (budget.tokens, budget.share, budget.limit(131_072)) == (None, Decimal(share), limit)


@pytest.mark.parametrize("kind", [Budget, Tolerance])
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("1,5k", "ambiguous"),
        ("2,5%", "ambiguous"),
        ("0,500k", "ambiguous"),
        ("1.500", "decimals or thousands"),
        ("12.000 tokens", "decimals or thousands"),
        ("1.000.000", "ambiguous"),
        ("1,000 000", "ambiguous"),
        (0.02, "float is ambiguous"),
        (-1, "negative"),
        ("-5k", "negative"),
        ("−5%", "negative"),
        (True, "not bool"),
        (None, "not NoneType"),
        ("1k 2k", "more than one"),
        ("10-20k", "more than one"),
        ("12 34", "more than one"),
        ("1.5", "fraction of a token"),
        ("1.0005k", "fraction of a token"),
        ("1e6", "exponent"),
        ("10³", "not a plain digit"),
        ("12kb", "not understood"),
        ("$5", "not understood"),
        ("", "no number"),
        pytest.param("9" * 5000, "too long", id="long"),
    ],
)
def test_parse_error_names_the_cause(kind, value, cause):
    with pytest.raises(ValueError, match=f"is not a {kind.__name__.lower()}: .*{cause}"):
        kind.parse(value)


@pytest.mark.parametrize(
    ("value", "cause"), [(0, "more than zero"), ("0%", "more than zero"), ("101%", "over")]
)
def test_out_of_range_budget_is_rejected(value, cause):
    with pytest.raises(ValueError, match=cause):
        Budget.parse(value)


def test_equality_is_by_amount_and_kind():
    assert Budget.parse("12k") == Budget.parse(12_000) == Budget.parse(Budget.parse("12,000"))
    assert len({Budget.parse("10%"), Budget.parse("10.0%")}) == 1
    assert Budget.parse("1") != Budget.parse("100%")
    assert Budget.parse(5) != Tolerance.parse(5)


def test_str_and_repr():
    assert [str(Budget.parse(value)) for value in ("12k", 1, "2.5%")] == ["12,000 tokens", "1 token", "2.5%"]
    assert repr(Tolerance.parse("10%")) == "Tolerance.parse('10%')"


@seeded
@given(st.text("0123456789.,_ km%+-", max_size=8) | st.text(max_size=8))
def test_text_is_rejected_or_round_trips_through_str(text):
    try:
        parsed = Tolerance.parse(text)
    except ValueError:
        return
    assert Tolerance.parse(str(parsed)) == parsed


@pytest.mark.parametrize(
    ("value", "allowed"), [(0, 0), ("0%", 0), (25, 25), ("1k", 1000), ("2%", 24), ("150%", 1873)]
)
def test_tolerance(value, allowed):
    assert Tolerance.parse(value).compute_allowed_growth(1249) == allowed


def test_the_decimal_context_changes_nothing():
    with decimal.localcontext(prec=2):
        tolerance = Tolerance.parse("12.345%")
        assert (tolerance.compute_allowed_growth(1_000_000), str(tolerance)) == (123_450, "12.345%")


def test_loop_stops_at_ninety_percent():
    budget = Budget.parse("10k")
    budget.spend(8999)
    assert (budget.spent, budget.remaining, budget.should_continue()) == (8999, 1001, True)
    budget.spend(1)
    assert budget.should_continue() is False
    budget.spend(5000)
    assert budget.remaining == 0


def test_loop_stops_after_three_small_steps_in_a_row():
    budget = Budget.parse("1M")
    results = [budget.should_continue(total) for total in (499, 998, 1498, 1500, 1500, 1999)]
    assert results == [True, True, True, True, True, False]


def test_should_continue_without_a_total_records_no_step():
    budget = Budget.parse("10k")
    assert all(budget.should_continue() for _ in range(5))


def test_should_continue_needs_no_call():
    budget = Budget.parse("10k")
    assert budget.should_continue
    budget.spend(9000)
    assert not budget.should_continue


def test_invalid_steps_are_not_recorded():
    budget = Budget.parse("10k")
    budget.spend(600)
    with pytest.raises(ValueError, match="cannot decrease from 600 to 100"):
        budget.should_continue(100)
    with pytest.raises(ValueError, match="negative"):
        budget.spend(-1)
    assert budget.spent == 600


def test_a_share_needs_a_window():
    budget = Budget.parse("10%")
    for call in (budget.limit, budget.should_continue, lambda: budget.remaining):
        with pytest.raises(ValueError, match="share of a model's window"):
            call()
