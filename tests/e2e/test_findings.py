from tests.e2e.helpers import parse_summary
from tests.e2e.test_tracking import ADDED_SENTENCE, CLIENT, add_sentence


def test_one_sentence_added_to_tracked_requests_is_one_priced_finding(project):
    project.write("client.py", CLIENT)
    project.write_settings(track=True)
    project.write(
        "test_it.py",
        """
        import pytest
        from client import generate

        @pytest.mark.parametrize("number", range(12))
        def test_reply(number):
            for turn in range(1 + number % 2):
                generate("Be brief.\\n" * number + f"Where is order {number}, item {turn}?")
        """,
    )
    assert parse_summary(project.replay("--tokvcr-accept"))[0] == "Changed: 12 baselines are new"
    add_sentence(project)
    summary = parse_summary(project.replay("--tb=no"))
    assert summary[:2] == ["Failed: 12 baselines grew", "12 baselines grew: the prompt changed"]
    for text in (ADDED_SENTENCE, "per 1,000 calls of each", "pytest --tokvcr-accept", "12 affected tests"):
        assert text in "\n".join(summary)
    assert summary[-2:] == ["Requests: 18 estimated", "Baselines: 12 grown"]


def test_failed_step_without_a_failed_row_has_a_failing_verdict(project):
    project.write("test_it.py", "def test_first(): pass\ndef test_second(): pass")
    result = project.replay("--tokvcr-prune", "-k", "first")
    assert (result.ret, parse_summary(result)[0]) == (1, "Failed: see the notes")
