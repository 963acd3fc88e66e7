"""The private names of pytest and unittest behave as `runner_compat` assumes."""

import unittest

import pytest

from tokvcr.errors import UnsupportedSdkError
from tokvcr.integrations import runner_compat


def fail_subtest(case):
    with case.subTest():
        case.fail()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda case: None, "passed"),
        (lambda case: case.fail(), "failed"),
        (lambda case: case.addCleanup(case.fail), "failed"),
        (fail_subtest, "failed"),
        (lambda case: case.skipTest(""), "skipped"),
        (unittest.expectedFailure(lambda case: case.fail()), "xfailed"),
    ],
)
def test_final_cleanup_sees_the_outcome_of_the_running_case(body, expected):
    outcomes = []

    def append_outcome(case):
        outcomes.append(runner_compat.get_case_outcome(case))

    class Case(unittest.TestCase):
        test_body = body

        def tearDown(self):
            runner_compat.add_final_cleanup(runner_compat.find_running_case(), append_outcome)

    Case("test_body").run(unittest.TestResult())
    assert outcomes == [expected]


def test_missing_private_name_is_an_error():
    with pytest.raises(UnsupportedSdkError, match="no attribute '_parser'"):
        runner_compat.parse_arguments(object(), [])
