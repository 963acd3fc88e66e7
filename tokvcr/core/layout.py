"""What normalization and storage need to know about the fields of a request format."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tokvcr.core.request import Body


class KeyFields(NamedTuple):
    """The fields that one key version treats specially. Any change to a released value changes keys."""

    # The top-level fields to search, and the fields below them that contain more blocks.
    roots: tuple[str, ...]
    nested: frozenset[str]
    # Hashed and never masked. A field with block types is opaque only in a block of one of those types.
    opaque: Mapping[str, tuple[str, ...]]
    # JSON that the model reads as written, so that its key order is part of the key.
    ordered: frozenset[str] = frozenset()


class BodyLayout(NamedTuple):
    """A default means that the format has no such field."""

    # By key version.
    key_fields: Mapping[int, KeyFields]
    # Returns each part of a body under a label that reveals none of its text. A top-level field has its
    # own name as its label, and a list item has a label with a colon, such as `message:0` or `tool:0`.
    index_parts: Callable[[Body], dict[str, Any]] = dict
    # A top-level field whose value has the layout of a body.
    embedded_body_field: str | None = None
    drop_credentials: Callable[[Body], Body] = dict
    # Drops the fields of a generation request that cannot change its prompt, such as sampling.
    select_prompt_fields: Callable[[Body], Body] = dict
    # Top-level fields that the service uses and the model does not read. They are never normalized.
    service_fields: tuple[str, ...] = ()
    # Fields that refer to each other, so that equal values must stay equal when normalized.
    identifier_fields: tuple[str, ...] = ()
    # Takes a body and its model, and returns the content that a signature covers.
    get_signed_content: Callable[[Body, str], Any] = lambda body, model: None
    # File name prefixes by top-level field: for parts stored separately at any size, and only when large.
    always_shared_fields: Mapping[str, str] = {}
    large_shared_fields: Mapping[str, str] = {}
    # Returns a text block in place of a media block whose data is a placeholder, and `None` for any other.
    replace_media_block: Callable[[Body], Body | None] = lambda block: None
