"""Reads the cassettes that vcrpy and cassetter have loaded. It opens no file, so it cannot block a loop."""

import copy
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from tokvcr.integrations.cassette_files import decompress_brotli, decompress_content
from tokvcr.patching.capture import is_count_url, normalize_headers
from tokvcr.patching.wrappers import get_required

_MAX_RESPONSE_BYTES = 2**20

# The open `vcr.use_cassette` blocks, outermost first, each with its cassette.
vcrpy_cassettes: dict[object, Any] = {}


class Interaction(NamedTuple):
    """A recorded call of a count endpoint. Header names are in lower case."""

    position: int
    url: str
    headers: dict[str, str]
    content: bytes | str
    status: int
    response_headers: dict[str, str]
    response_content: bytes | str

    def read_response(self) -> bytes | str:
        """Raise `ValueError`. vcrpy stores a body as it was transferred."""
        content = self.response_content
        is_brotli = self.response_headers.get("content-encoding") == "br"
        decompress = decompress_brotli if is_brotli else decompress_content
        return decompress(content, _MAX_RESPONSE_BYTES) if isinstance(content, bytes) else content


class VcrpyCassette(NamedTuple):
    cassette: Any

    def iter_counts(self) -> Iterator[Interaction]:
        for index, (request, response) in enumerate(self.cassette.data):
            if is_count_url(request.uri):
                # Before version 6, vcrpy stored httpx's responses with other field names.
                is_current = "status" in response
                yield Interaction(
                    index,
                    request.uri,
                    _join_headers(request.headers),
                    request.body or b"",
                    response["status"]["code"] if is_current else response["status_code"],
                    _join_headers(response["headers"]),
                    response["body"]["string"] if is_current else response["content"],
                )

    def filter_content(self, interaction: Interaction, content: bytes) -> bytes | str | None:
        """Return `content` as the cassette's hooks would store it in `interaction`."""
        request = copy.deepcopy(self.cassette.data[interaction.position][0])
        request.body = content
        return getattr(get_required("vcr", self.cassette, "_before_record_request")(request), "body", None)

    def mark_played(self, index: int) -> None:
        if not self.cassette.play_counts[index]:
            # With `drop_unused_requests`, vcrpy deletes each interaction that is not in this list.
            getattr(self.cassette, "_played_interactions", []).append(self.cassette.data[index])
        self.cassette.play_counts[index] += 1


class CassetterCassette(NamedTuple):
    cassette: Any

    def iter_counts(self) -> Iterator[Interaction]:
        encode_body = get_required("cassetter", sys.modules["cassetter.cassette"], "body_to_bytes")
        for index, interaction in enumerate(self.cassette.interactions):
            request, response = interaction.request, interaction.response
            if is_count_url(request.uri):
                yield Interaction(
                    index,
                    request.uri,
                    _join_headers(request.headers),
                    encode_body(request.body),
                    response.status,
                    _join_headers(response.headers),
                    encode_body(response.body),
                )

    def filter_content(self, interaction: Interaction, content: bytes) -> bytes | str | None:
        if (hook := self.cassette.before_record_request) is None:
            return content
        module = sys.modules["cassetter.cassette"]
        headers = {name: [value] for name, value in interaction.headers.items()}
        try:
            return hook(module.RawRequest("POST", interaction.url, headers, content)).body  # type: ignore[no-any-return]
        except module.SkipRecording:
            return None

    def mark_played(self, index: int) -> None:
        get_required("cassetter", self.cassette, "_play_counter")[index] += 1
        get_required("cassetter", self.cassette, "_inner").mark_played(index)
        # The copy that is matched against if there is a `uri_normalizer`.
        if (mirror := getattr(self.cassette, "_match_inner", None)) is not None:
            mirror.mark_played(index)


type ActiveCassette = VcrpyCassette | CassetterCassette


def list_active_cassettes() -> list[ActiveCassette]:
    """Return the innermost cassette of each recorder."""
    cassettes: list[ActiveCassette] = []
    if vcrpy_cassettes:
        cassettes += map(VcrpyCassette, [*vcrpy_cassettes.values()][-1:])
    module = sys.modules.get("cassetter._state")
    if module and (cassette := module.get_current_cassette()) is not None:
        cassettes.append(CassetterCassette(cassette))
    return cassettes


def _join_headers(headers: Any) -> dict[str, str]:
    return normalize_headers(
        (name, item)
        for name, value in headers.items()
        for item in (value if isinstance(value, list | tuple) else [value])
    )
