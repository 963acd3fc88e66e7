"""`tokvcr context` with recording, against the fake server."""

from pathlib import Path

from tests.support.builders import MODEL, build_request
from tests.support.fake_server.counting import compute_fake_count

TEXT = "Answer in French, and cite the handbook.\n"


def test_estimates_then_records_then_replays(cli, connected):
    Path("CLAUDE.md").write_text(TEXT)

    def get_item(record=False):
        (item,) = cli("context", "--json", "-m", MODEL, record=record).json["items"]
        return item

    assert (get_item()["source"], connected.counts) == ("estimate", [])
    recorded = get_item(record=True)
    overhead = compute_fake_count(**build_request(".")) - 1
    assert recorded["tokens"] == compute_fake_count(**build_request(TEXT)) - overhead
    assert (recorded["source"], recorded["custom_endpoint"]) == ("api", True)
    assert get_item() == recorded
    assert len(connected.counts) == 2
