"""The recorders under comparison."""

from typing import NamedTuple


class Recorder(NamedTuple):
    # A module name, for `-p`.
    plugin: str
    match_on: tuple[str, ...] = ()


FLOOR = "floor"
RECORDERS = {
    FLOOR: Recorder("benchmarks.empty_plugin"),
    "tokvcr": Recorder("tokvcr.plugin"),
    "cassetter": Recorder("cassetter.pytest_plugin", ("method", "uri", "json_body")),
    "vcrpy": Recorder("pytest_recording.plugin", ("method", "uri", "body")),
}
