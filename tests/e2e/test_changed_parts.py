import pytest

from tests.support.samples import HELLO, OLD_MODEL


@pytest.mark.parametrize(
    ("has_breakdown", "lines"),
    [
        (False, ["*Parts that changed (estimated by text features):", "*  ~+*  tool:weather"]),
        (True, ["*Parts that changed:", "*  +50  tool:weather"]),
    ],
)
def test_failed_baseline_shows_the_parts_that_changed(project, has_breakdown, lines):
    source = f"""
        def test_prompt(tokens):
            tools = [{{"name": "weather", "description": "word " * 10, "input_schema": {{"type": "object"}}}}]
            system = "Be brief.\\nBe kind."
            count = tokens.count(model="{OLD_MODEL}", system=system, tools=tools, messages={HELLO})
            {"count.breakdown()" * has_breakdown}
            count.assert_baseline()
    """
    project.write("test_prompt.py", source)
    project.record().assert_outcomes(passed=1)
    project.edit("test_prompt.py", "* 10", "* 60")
    result = project.record("--tb=short")
    result.stdout.fnmatch_lines([*lines, "*To accept it*"], consecutive=True)
