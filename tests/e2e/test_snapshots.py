"""Request snapshots are saved with a baseline, verified, and pruned."""

SUITE = """
def test_prompt(tokens):
    messages = [{"role": "user", "content": "Answer questions. Never promise a refund. Greet the customer."}]
    tools = [{"type": "web_search_20250305", "name": "web_search"}]
    tokens.count(model="claude-sonnet-4-6", messages=messages, tools=tools).assert_baseline()
"""


def test_snapshot_lifecycle(project):
    def list_snapshots():
        return list(project.path.glob("*/token-request-*.json"))

    project.write_settings(on_miss="estimate")
    project.write("test_prompt.py", SUITE)
    assert project.replay("--tokvcr-accept").ret == 0
    (first,) = list_snapshots()

    project.edit("test_prompt.py", " Greet the customer.", "")
    assert project.replay("--tokvcr-prune").ret == 0
    assert list_snapshots() == [first]

    project.edit("test_prompt.py", "Answer questions.", "Answer questions in full, and cite the handbook.")
    result = project.replay()
    assert result.ret == 1
    assert "cite the handbook" in result.stdout.str()

    result = project.replay("--tokvcr-accept", "--tokvcr-prune")
    assert "Deleted 1 unused request snapshot." in result.stdout.str()
    (second,) = list_snapshots()
    assert second != first
    assert project.run_cli("check").ret == 0

    second.write_text(second.read_text().replace('"tokens": ', '"tokens": 1'))
    result = project.run_cli("check")
    assert result.ret == 1
    assert second.name in result.stdout.str()
