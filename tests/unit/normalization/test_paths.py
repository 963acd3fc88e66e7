import tempfile

import pytest

from tests.unit.samples import LINUX, build_request, build_roots, compute_key, create_recorder, mask_content
from tokvcr.core.request import CountResponse
from tokvcr.errors import FixtureMiss
from tokvcr.normalization.path_roots import get_local_roots

MAC = build_roots("/Users/bo/code/shop", "/Users/bo")
WINDOWS = build_roots(r"C:\Users\Cy Li\shop", r"C:\Users\Cy Li")
DOCKER = build_roots("/app", "/root")


@pytest.mark.parametrize(
    ("roots", "path"),
    [
        (LINUX, "/home/ana/shop/data/a.txt"),
        (LINUX, "/home/ana/data/a.txt"),
        (LINUX, "/tmp/pytest-of-ana/pytest-12/test_total0/data/a.txt"),
        (LINUX, "/tmp/pytest-of-ana/pytest-3/popen-gw1/test_total_eu_2/data/a.txt"),
        (LINUX, "/tmp/tmpk3_9zq0a/data/a.txt"),
        (build_roots("/srv/shop", tests=["/build/base"]), "/build/base/popen-gw0/test_total0/data/a.txt"),
        (build_roots("/srv/shop", temp=["/scratch"]), "/scratch/tmpk3_9zq0a/data/a.txt"),
        (build_roots("/srv/shop", working_directory="/var/run/job"), "/var/run/job/data/a.txt"),
        (build_roots("/home/ana/商店 2027-01-05"), "/home/ana/商店 2027-01-05/data/a.txt"),
        (MAC, "/Users/bo/code/shop/data/a.txt"),
        (MAC, "/var/folders/zy/8k1_x0qd5cn7/T/tmpk3_9zq0a/data/a.txt"),
        (MAC, "/private/var/folders/zy/8k1_x0qd5cn7/T/pytest-of-bo/pytest-0/test_total0/data/a.txt"),
        (WINDOWS, r"C:\Users\Cy Li\shop\data\a.txt"),
        (WINDOWS, r"c:\\Users\\Cy Li\\shop\\data\\a.txt"),
        (WINDOWS, "C:/Users/Cy Li/shop/data/a.txt"),
        (WINDOWS, r"C:\Users\CYLI~1\AppData\Local\Temp\pytest-of-Cy Li\pytest-7\test_total0\data\a.txt"),
    ],
)
def test_only_the_machine_specific_prefix_is_masked(roots, path):
    assert mask_content(f"Read\n{path}.", roots) == "Read\n⟦path⟧/data/a.txt."


@pytest.mark.parametrize(
    "directory",
    [
        "/home/ana/shop",
        "/tmp",
        "/tmp/tmpk3_9zq0a",
        "/tmp/pytest-of-ana.b",
        "/tmp/pytest-of-ana/pytest-12",
        "/tmp/pytest-of-ana/pytest-12/popen-gw1",
        "/tmp/pytest-of-ana/pytest-12/test_total0",
        "/tmp/pytest-of-安娜/pytest-12/test_总计0",
        "/var/folders/zy/8k1_x0qd5cn7/T",
        r"C:\Users\Cy Li\AppData\Local\Temp\pytest-of-cy",
    ],
)
@pytest.mark.parametrize(
    "after", [" holds 3 files.", ". Read 3", '" it', "\nline 2", "目录中有3个文件", ",2"]
)
def test_text_after_a_directory_is_not_masked(directory, after):
    assert mask_content(directory + after) == "⟦path⟧" + after


@pytest.mark.parametrize("suffix", ["-v2", "-backup", ".mp3", ".tar.gz", "-copy-2/a.txt"])
def test_suffix_of_tmp_path_is_not_masked(suffix):
    assert mask_content("/tmp/pytest-of-ana/pytest-12/test_total0" + suffix) == "⟦path⟧" + suffix


@pytest.mark.parametrize("name", ["my-data", "py3.12", "test_9f1c2ab3-77d0-4e0a-9c51-0b6f2d8e4a17"])
def test_mktemp_directory_is_fully_masked(name):
    assert mask_content(f"/tmp/pytest-of-ana/pytest-12/{name}0/a.txt") == "⟦path⟧/a.txt"


def test_the_working_directorys_slug_is_masked():
    assert compute_key("projects/-home-ana-shop/log", LINUX) == compute_key(
        "projects/-Users-bo-code-shop/log", MAC
    )
    assert compute_key("projects/C--Users-Cy-Li-shop/log", WINDOWS) == compute_key(
        "projects/-app/log", DOCKER
    )


@pytest.mark.parametrize(
    "text",
    ["/application/a", "/app.py", "/usr/app/a", "https://example.com/app/a", "my-app", "~/app", "/home/bo"],
)
def test_name_that_only_resembles_the_root_is_not_masked(text):
    assert mask_content(text, DOCKER) == text


def test_a_root_of_slash_masks_nothing():
    assert mask_content("/etc/hosts and 1/2", build_roots("/", "/")) == "/etc/hosts and 1/2"


def test_prefixed_temporary_name_is_distinguished_from_a_fixed_name(tmp_path):
    local_roots = get_local_roots("/srv/shop", None)
    with tempfile.TemporaryDirectory(prefix="build-", suffix="-x", dir=tmp_path) as directory:
        assert mask_content(f"{directory}/a.txt", local_roots) == "⟦path⟧/build-⟦temp-name⟧-x/a.txt"
    assert mask_content(f"{tmp_path}/build-settings", local_roots) == "⟦path⟧/build-settings"


def record_and_replay(directory, recorded_roots, recorded_text, replayed_roots, replayed_text):
    writer = create_recorder(directory, recording=True)
    writer.record(writer.lookup_or_miss(build_request(recorded_text), recorded_roots), CountResponse(17))
    return (
        create_recorder(directory)
        .lookup_or_miss(build_request(replayed_text), replayed_roots)
        .fixture.input_tokens
    )


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    "template",
    [
        "See /app/config",
        "See /tmp/out.txt",
        "See /app/config, then {root}/data.txt",
        "See /app/config and /root/.ssh/config, in {root}",
        "See /app/config, /app/logs/a.log, {root}/a, {root}/b, /etc/hosts, /var/log/x and /usr/bin/env",
    ],
)
def test_fixed_text_replays_between_a_machine_rooted_there_and_another(tmp_path, template, reverse):
    sides = [(DOCKER, template.format(root="/app")), (LINUX, template.format(root="/home/ana/shop"))]
    first, second = reversed(sides) if reverse else sides
    assert record_and_replay(tmp_path, *first, *second) == 17


@pytest.mark.parametrize(
    ("recorded_roots", "recorded_text", "replayed_roots", "edited"),
    [
        (DOCKER, "See /app/config", LINUX, "See /etc/config"),
        (LINUX, "See /home/ana/shop/config", MAC, "See /app/config"),
        (LINUX, "See /app/config", MAC, "See /Users/bo/code/shop/config"),
        (LINUX, "See /home/ana/shop/a.txt", LINUX, "See /home/ana/shop/b.txt"),
    ],
)
def test_an_edited_path_is_a_miss(tmp_path, recorded_roots, recorded_text, replayed_roots, edited):
    with pytest.raises(FixtureMiss):
        record_and_replay(tmp_path, recorded_roots, recorded_text, replayed_roots, edited)


@pytest.mark.parametrize(
    ("recorded_text", "replayed_text"),
    [
        ("In /home/ana/shop", "In /home/ana/shop/tests"),
        ("In /home/ana/shop/out.txt", "In /home/ana/shop/tests/out.txt"),
        ("In /home/ana/shop/tests/data.txt", "In /home/ana/shop/tests/data.txt"),
        ("In /home/ana/shop/tests", "In /home/ana/shop/tests"),
    ],
)
def test_run_from_a_subdirectory_replays(tmp_path, recorded_text, replayed_text):
    inner_roots = build_roots("/home/ana/shop", working_directory="/home/ana/shop/tests")
    assert record_and_replay(tmp_path, LINUX, recorded_text, inner_roots, replayed_text) == 17
