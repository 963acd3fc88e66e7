"""Finds the parts of a request that refer to prompt content which only the server has."""

from collections.abc import Iterator
from typing import Any

from tokvcr.core.request import Body
from tokvcr.providers.common.bodies import as_list, as_object

_STATE_FIELDS = {
    "previous_response_id": "earlier turns",
    "conversation": "earlier turns",
    "prompt": "template",
}
# By item type: the field without which the server looks the item up by its id.
_CONTENT_FIELDS = {"reasoning": "encrypted_content", "image_generation_call": "result"}


def find_server_state(body: Body) -> str | None:
    """`body` is in either format."""
    for path, content in _iter_references(body):
        return f"{path}, whose {content} only the server knows"
    return None


def _iter_references(body: Body) -> Iterator[tuple[str, str]]:
    yield from ((field, content) for field, content in _STATE_FIELDS.items() if body.get(field))
    if as_object(body.get("background_options")).get("continuation_id"):
        yield "background_options.continuation_id", "earlier turns"
    for index, item in enumerate(map(as_object, as_list(body.get("input")))):
        if item.get("id") and (description := _describe_stored_item(item)):
            yield f"input[{index}] ({description})", "content"
    for index, message in enumerate(map(as_object, as_list(body.get("messages")))):
        if message.get("audio"):
            yield f"messages[{index}].audio", "content"
    for index, tool in enumerate(map(as_object, as_list(body.get("tools")))):
        skills = as_list(as_object(tool.get("environment")).get("skills"))
        if any(as_object(skill).get("type") == "skill_reference" for skill in skills):
            yield f"tools[{index}] (a skill_reference)", "metadata"


def _describe_stored_item(item: dict[str, Any]) -> str | None:
    item_type = item.get("type")
    if item_type == "item_reference" or (item_type is None and "role" not in item):
        return "an item reference"
    field = _CONTENT_FIELDS.get(str(item_type))
    # Open-weight models return their reasoning as plain `content`.
    return f"{item_type} without {field}" if field and not (item.get(field) or item.get("content")) else None
