import json


def read_upgrade_rows(project):
    """Return the upgrade rows of `report.json` by test name."""
    rows = json.loads((project.path / "report.json").read_bytes())["upgrades"]
    rows_by_test = {row["test"].partition("::")[2]: row for row in rows}
    assert len(rows_by_test) == len(rows)
    return rows_by_test
