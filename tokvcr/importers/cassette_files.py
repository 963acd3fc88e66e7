"""Finds cassette files and parses them."""

import codecs
import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import stringzilla  # type: ignore[import-not-found]

from tokvcr.importers.yaml_data import parse_yaml
from tokvcr.manifests import GENERATION_MARKERS, GRPC_MARKERS, URL_MARKERS
from tokvcr.text.decoding import decode_text, is_lfs_pointer

_FILE_NAME = re.compile(r".+\.(ya?ml|json|har|toml)(?:\.gz)?", re.IGNORECASE | re.DOTALL)
# Every layout has one. Other files, such as configuration, also contain generation URLs.
_LAYOUT_FIELDS = ("interactions", '"entries"', "\nresponses:", '"responses": [', '"responses":[')
_EXCLUDED_DIRECTORIES = (".git", "node_modules")


def find_cassette_files(directory: Path) -> Iterator[Path]:
    def raise_error(error: OSError) -> None:
        raise error

    for parent, subdirectories, names in directory.walk(on_error=raise_error):
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            if name not in _EXCLUDED_DIRECTORIES and not (parent / name / "pyvenv.cfg").exists()
        )
        paths = (parent / name for name in sorted(names) if _FILE_NAME.fullmatch(name))
        yield from filter(Path.is_file, paths)


def may_contain_counts(content: bytes) -> bool:
    """Return whether to parse `content`. Parsing every cassette without a model call would take minutes."""
    # These cannot be searched, so `parse_cassette` must report them.
    is_opaque = is_lfs_pointer(content) or content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return (
        is_opaque
        or _contains_any(content, (*URL_MARKERS, *GRPC_MARKERS))
        or (_contains_any(content, GENERATION_MARKERS) and _contains_any(content, _LAYOUT_FIELDS))
    )


def _contains_any(content: bytes, markers: tuple[str, ...]) -> bool:
    return any(stringzilla.contains(content, marker) for marker in markers)


def parse_cassette(path: Path, content: bytes) -> Any:
    """Return plain data, or raise `ValueError` with a message that can follow the file name."""
    if is_lfs_pointer(content):
        raise ValueError("it is a Git LFS pointer. Run git lfs pull.")
    text = decode_text(content)
    match = _FILE_NAME.fullmatch(path.name)
    format = match[1].upper() if match else "YAML"
    try:
        # With `serializer="json"`, vcrpy writes JSON even to a file named .yaml.
        if format in ("JSON", "HAR") or text.startswith("{"):
            return json.loads(text)
        return tomllib.loads(text) if format == "TOML" else parse_yaml(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON ({error}).") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it is not valid TOML ({error}).") from None
    except RecursionError:
        raise ValueError("it is nested too deep.") from None
