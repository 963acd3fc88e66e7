"""One piece of an agent's context."""

from typing import NamedTuple

from tokvcr.core.request import Body


class ContextItem(NamedTuple):
    kind: str
    name: str
    always_loaded: bool
    text: str = ""
    # Tool definitions, as `tokens.count` takes them.
    tools: tuple[Body, ...] = ()
    # The file, skill or server that this item is part of. A baseline covers all items of one owner.
    owner: str = ""
    notes: tuple[str, ...] = ()
