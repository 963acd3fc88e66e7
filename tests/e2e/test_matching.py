"""Request matching in a pytest run: which changes replay and which are misses."""

import json

SUITE = """
    import json, os, pytest

    CASES = json.loads(os.environ["CASES"])

    @pytest.mark.parametrize("name", CASES)
    def test_prompt(tokens, name):
        text, fields = CASES[name]
        messages = [{"role": "user", "content": f"{name}: {text}"}]
        tokens.count(model="claude-sonnet-4-6", messages=messages, **fields).assert_baseline()
"""


def build_environment(cases, index):
    arguments = {
        name: (values[index], {}) if isinstance(values[index], str) else ("Hello", values[index])
        for name, values in cases.items()
    }
    return {"CASES": json.dumps(arguments)}


def build_tools(*names):
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
    return {"tools": [{"name": "find_order", "input_schema": schema}]}


def test_another_value_of_the_same_format_replays(project):
    cases = {
        "weekday_after": ("2027-01-05 09:30 (Tuesday)", "2027-01-06 14:45 (Wednesday)"),
        "weekday_before": ("Tuesday, 2027-01-05", "Wednesday, 2027-01-06"),
        "meridiem": ("2027-01-05 09:30 AM", "2027-01-06 02:45 PM"),
        "time": ("09:30:12", "14:45:59"),
        "us": ("01/05/2027", "12/25/2027"),
        "slashes": ("2027/01/05", "2027/12/25"),
        "dots": ("05.01.2027", "25.12.2027"),
        "chinese": ("2027年1月5日", "2027年12月25日"),
        "compact": ("20270105_093012", "20270106_144559"),
        "repr": (
            "datetime.datetime(2027, 1, 5, 9, 30, 2, 48)",
            "datetime.datetime(2027, 1, 16, 14, 5, 59, 4829)",
        ),
        "unix": ("1799169915", "1799256315"),
        "ulid": ("01ARZ3NDEKTSV4RRFFQ69G5FAV", "01JH7Q4ZK8M3XW9TB2RD6VN5CE"),
        "message": ("msg_01Hq7TzK2mVw9XbR4nLd8YcS", "msg_01pB3sWn6JfQ1kDx5GvM0aZt"),
        "request": ("req_011Hq7TzK2mVw9XbR4nLd8Yc", "req_011pB3sWn6JfQ1kDx5GvM0aZ"),
        "port": ("http://127.0.0.1:41234/", "http://127.0.0.1:55871/"),
        "address": ("<object object at 0x7f3a1c2b9d10>", "<object object at 0x104f2c3d0>"),
    }
    project.write("test_prompts.py", SUITE)
    project.record(env=build_environment(cases, 0)).assert_outcomes(passed=len(cases))
    project.replay(env=build_environment(cases, 1)).assert_outcomes(passed=len(cases))


def test_an_edit_that_resembles_a_random_value_is_a_miss(project):
    cases = {
        "format": ("2027-01-05 09:30\n" * 200, "2027-01-05T09:30:12.482913+00:00\n" * 200),
        "key_order": (build_tools("id", "status"), build_tools("status", "id")),
        "temporary_name": ("/tmp/tmpdatabase", "/tmp/tmpsettings"),
        "nanoid": ("V1StGXR8_Z5jdHi6B-myT", "FwGcLB7eQxKpZr2NvYtUs"),
        "git": ("9fceb02d0ae598e95dc970b74767f19372d61af8", "e83c5163316f89bfbde7d9ab23ca2e25604af290"),
        "set": ("{'red', 'green', 'blue'}", "{'blue', 'red', 'green'}"),
    }
    project.write("test_prompts.py", SUITE)
    project.record(env=build_environment(cases, 0)).assert_outcomes(passed=len(cases))

    result = project.replay(env=build_environment(cases, 1))
    result.assert_outcomes(failed=len(cases))
    for expected in ("(key order)", "[A-Za-z0-9_-]{21}", "[0-9a-f]{40}", "same items in a different order"):
        assert expected in result.stdout.str()

    result = project.record("-k", "format", env=build_environment(cases, 1))
    result.assert_outcomes(failed=1, deselected=len(cases) - 1)
    assert "Tokens grew" in result.stdout.str()
