import random
import uuid

import pytest

from tests.unit.samples import LINUX, SETTINGS, build_request, build_roots
from tokvcr.normalization.allowance import compute_allowance
from tokvcr.normalization.dehydration import dehydrate


def summarize_text(text, roots=LINUX):
    return dehydrate(build_request(text), SETTINGS, roots).summarize_masked_values()


def generate_uuids(uuid_count, seed):
    generator = random.Random(seed)
    return [str(uuid.UUID(int=generator.getrandbits(128), version=4)) for _ in range(uuid_count)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Hello", "Hello there"),
        (f"Id {generate_uuids(1, 1)}", f"The id {generate_uuids(1, 1)}"),
        ("See /tmp/out.txt", "Do see /tmp/out.txt"),
        ("2027-01-05T10:00:00Z", "2028-11-25T23:59:59Z"),
        ("No id", f"Id {generate_uuids(1, 1)}"),
    ],
)
def test_unchanged_or_fixed_width_values_get_no_allowance(before, after):
    assert compute_allowance(summarize_text(before), summarize_text(after)) == 0


def test_allowance_is_sublinear_in_distinct_values_and_linear_in_repeats():
    def compute_run_allowance(values):
        return compute_allowance(summarize_text(str(values(1))), summarize_text(str(values(2))))

    assert compute_run_allowance(lambda seed: generate_uuids(1, seed)) == 14
    assert compute_run_allowance(lambda seed: generate_uuids(100, seed)) == 138
    assert compute_run_allowance(lambda seed: generate_uuids(1, seed) * 100) == 1380


def test_unchanged_values_get_no_allowance():
    fixed = generate_uuids(1, 0) * 100 + generate_uuids(50, 3)
    assert (
        compute_allowance(
            summarize_text(str(fixed + generate_uuids(1, 1))),
            summarize_text(str(fixed + generate_uuids(1, 2))),
        )
        == 14
    )
    assert compute_allowance(summarize_text(str(fixed)), summarize_text(str(fixed[::-1]))) == 0


def test_longer_timestamp_format_gets_no_allowance():
    assert (
        compute_allowance(
            summarize_text("2027-01-05 09:30"), summarize_text("2027-01-05T09:30:12.482913+00:00")
        )
        == 0
    )


def test_added_values_are_growth():
    assert (
        compute_allowance(
            summarize_text(str(generate_uuids(1, 1))), summarize_text(str(generate_uuids(50, 2)))
        )
        == 14
    )


def test_allowance_covers_a_longer_path_root():
    long_root = "/home/runner/work/shop-service/shop-service"
    assert (
        compute_allowance(
            summarize_text("/app/a", build_roots("/app")),
            summarize_text(f"{long_root}/a", build_roots(long_root)),
        )
        == 14 + 32
    )


@pytest.mark.parametrize("version", ["3.0", "4.8"])
@pytest.mark.parametrize("uuid_count", [1, 20])
def test_allowance_covers_tokenizer_variance_of_random_uuids(version, uuid_count):
    ctok = pytest.importorskip("ctok")
    texts = [f"Orders {' and '.join(generate_uuids(uuid_count, seed))} are late." for seed in range(100)]
    counts = [ctok.token_count(text, version) for text in texts]
    assert (
        0 < max(counts) - min(counts) <= compute_allowance(summarize_text(texts[0]), summarize_text(texts[1]))
    )
