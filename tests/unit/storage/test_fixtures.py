import codecs
import json
import posix
from pathlib import Path

import pytest

from tests.unit.samples import build_request, create_recorder
from tokvcr.core.json_types import MAX_BYTES, NotJsonError
from tokvcr.core.request import ApiError, CountResponse
from tokvcr.errors import FixtureMiss, RecordingError, RequestError, StoreError

FORMAT_1 = Path(__file__).with_name("format_1")
PINNED = build_request("Order 3f2b8c1e-9d4a-4e7b-a1c5-0b6d2e8f7a93\nis late", system="Be brief.")


@pytest.fixture
def file(tmp_path):
    return Path(
        create_recorder(tmp_path).store.get_path(
            create_recorder(tmp_path).add(build_request("One\ntwo"), CountResponse(17)).dehydrated.key
        )
    )


def replay_tokens(file):
    return create_recorder(file.parent).lookup_or_miss(build_request("One\ntwo")).fixture.input_tokens


def test_format_1_replays():
    assert create_recorder(FORMAT_1).lookup_or_miss(PINNED).fixture.input_tokens == 41
    store = create_recorder(FORMAT_1).store
    assert store.read(*store.list_keys(), check_request=True)


def test_each_prompt_line_is_stored_on_its_own_line(file):
    lines = [line.strip() for line in file.read_text(encoding="utf-8").splitlines()]
    assert lines[1:5] == [
        '"version": 2,',
        '"backend": "direct",',
        '"model": "claude-sonnet-4-6",',
        '"input_tokens": 17,',
    ]
    assert lines[lines.index('"One",') + 1] == '"two"'


def test_long_texts_and_media_are_stored_as_size_and_digest(tmp_path):
    image = {"type": "image", "source": {"type": "base64", "data": "A" * 9000}}
    create_recorder(tmp_path).add(build_request([image], system="é" * 40_000), CountResponse(17))
    text = "".join(path.read_text(encoding="utf-8") for path in tmp_path.rglob("*.json"))
    assert "⟦data:9000:" in text
    assert "⟦text:80000:" in text
    assert len(text) < 1000


def test_a_fixture_larger_than_one_read_replays(tmp_path):
    request = build_request(tools=[{"description": f"{index} " + "word " * 2000} for index in range(30)])
    create_recorder(tmp_path).add(request, CountResponse(17))
    assert create_recorder(tmp_path).lookup_or_miss(request).fixture.input_tokens == 17


@pytest.mark.parametrize(
    "save",
    [
        lambda content: content.replace(b"\n", b"\r\n"),
        lambda content: codecs.BOM_UTF8 + content,
        lambda content: content.rstrip(),
        lambda content: json.dumps(json.loads(content), sort_keys=True, indent="\t").encode(),
    ],
)
def test_reformatted_fixture_reads_the_same(file, save):
    file.write_bytes(save(file.read_bytes()))
    assert replay_tokens(file) == 17
    assert create_recorder(file.parent).store.read(file.stem[-40:], check_request=True)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda content: content[:-30], "invalid.*record it again"),
        (lambda content: b"", "empty.*record it again"),
        (lambda content: b"[]", "invalid"),
        (lambda content: b"\xff" * 50, "not UTF-8"),
        (lambda content: content.replace(b'"two"', b'\n<<<<<<< ours\n"two"'), "merge conflict"),
        (lambda content: content.decode().encode("utf-16"), "not UTF-8"),
        (
            lambda content: content.replace(b'"version": 2', b'"version": 3, "new": 0'),
            "version 3.*Upgrade tokvcr",
        ),
        (lambda content: content.replace(b'"version": 2', b'"version": 3'), "version 3.*Upgrade tokvcr"),
        (lambda content: content.replace(b": 17", b": 18"), "edited.*record it again"),
        (lambda content: content.replace(b": 17", b': "17"'), "invalid"),
    ],
)
def test_corrupt_fixture_error_names_the_file_and_remedy(file, corrupt, cause):
    file.write_bytes(corrupt(file.read_bytes()))
    with pytest.raises(StoreError, match=f"{file.name}.*{cause}"):
        replay_tokens(file)


def test_renamed_fixture_is_rejected(file):
    other = create_recorder(file.parent).find(build_request("Three")).dehydrated.key
    file.rename(file.with_name(f"token-count-{other}.json"))
    with pytest.raises(StoreError, match="renamed"):
        create_recorder(file.parent).lookup_or_miss(build_request("Three"))


def test_check_request_detects_an_edited_request(file):
    file.write_bytes(file.read_bytes().replace(b'"two"', b'"too"'))
    assert replay_tokens(file) == 17
    with pytest.raises(StoreError, match="edited"):
        create_recorder(file.parent).store.read(file.stem[-40:], check_request=True)


def test_refresh_overwrites_a_corrupt_file_but_not_a_newer_version(file):
    refreshing = create_recorder(file.parent, recording=True, refresh=True)
    file.write_text('{"version": 3}')
    with pytest.raises(StoreError, match="Upgrade"):
        refreshing.lookup_or_miss(build_request("One\ntwo"))
    file.write_text("{")
    refreshing.record(refreshing.lookup_or_miss(build_request("One\ntwo")), CountResponse(19))
    assert replay_tokens(file) == 19


@pytest.mark.parametrize("hard_links", [True, False])
def test_the_first_writer_wins(tmp_path, monkeypatch, hard_links):
    def reject_link(*paths):
        raise PermissionError

    if not hard_links:
        monkeypatch.setattr(posix, "link", reject_link)
    first, second = create_recorder(tmp_path, recording=True), create_recorder(tmp_path, recording=True)
    lookups = first.lookup_or_miss(build_request()), second.lookup_or_miss(build_request())
    first.record(lookups[0], CountResponse(17))
    second.record(lookups[1], CountResponse(19))
    assert [lookup.fixture.input_tokens for lookup in lookups] == [17, 17]
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    "response",
    [
        CountResponse(),
        *(
            CountResponse(api_error=ApiError(status, "", "no"))
            for status in (401, 402, 403, 408, 429, 500, 529)
        ),
        CountResponse(api_error=ApiError(400, "invalid_request_error", "Your credit balance is too low")),
        CountResponse(
            api_error=ApiError(400, "invalid_request_error", "You have reached your API usage limits")
        ),
        CountResponse(api_error=ApiError(400, "ThrottlingException", "Slow down")),
    ],
)
def test_empty_responses_and_transient_errors_are_not_stored(tmp_path, response):
    with pytest.raises(RecordingError):
        create_recorder(tmp_path).add(build_request(), response)
    assert not list(tmp_path.iterdir())


def test_the_users_own_files_are_never_listed_or_deleted(file):
    user_files = [
        file.with_name(name) for name in ("notes.json", "token-count-mine.json", f"{file.name}.bak")
    ]
    temporary_file = file.with_name(f".{file.name}.0123456789ab.tmp")
    for path in (*user_files, temporary_file):
        path.write_text("{")
    store = create_recorder(file.parent).store
    assert store.list_keys() == [file.stem[-40:]]
    store.delete(store.list_keys())
    assert sorted(file.parent.iterdir()) == sorted(user_files)


def test_replay_creates_no_directory(tmp_path):
    with pytest.raises(FixtureMiss, match="no fixtures in"):
        create_recorder(tmp_path / "fixtures").lookup_or_miss(build_request())
    assert not list(tmp_path.iterdir())


def build_nested_list(depth):
    value = "deep"
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (lambda: build_request("x" * (MAX_BYTES + 1)), "64 MB"),
        (lambda: build_request(["x" * 2**20] * 65), "64 MB"),
        (lambda: build_request(extra=build_nested_list(201)), "200 deep"),
        (lambda: build_request(extra=build_nested_list(1500)), "200 deep"),
        (lambda: build_request(extra=float("nan")), "nan"),
        (lambda: build_request(b"Hello"), "bytes"),
    ],
)
def test_oversized_or_invalid_request_is_rejected(tmp_path, request_, cause):
    with pytest.raises(RequestError, match=cause):
        create_recorder(tmp_path, recording=True).lookup_or_miss(request_())


def test_a_request_at_the_depth_limit_is_stored_and_explained(tmp_path):
    create_recorder(tmp_path).add(build_request(extra=build_nested_list(199)), CountResponse(17))
    with pytest.raises(FixtureMiss, match="Goodbye"):
        create_recorder(tmp_path).lookup_or_miss(build_request("Goodbye", extra=build_nested_list(199)))


def test_lookup_does_not_consume_a_generator(tmp_path):
    blocks = iter(["unread"])
    with pytest.raises(NotJsonError):
        create_recorder(tmp_path).find(build_request(blocks))
    assert list(blocks) == ["unread"]
