"""Rewrites a `response_schema` dict as google-genai does before it sends one."""

from collections.abc import Mapping
from typing import Any

from tokvcr.core.json_types import to_json_types
from tokvcr.core.request import Body
from tokvcr.errors import RequestError
from tokvcr.providers.gemini.canonical import to_camel_case


def expand_schema(schema: Mapping[str, Any]) -> Any:
    """Inline each `$ref`, replace null types and constants, and add `propertyOrdering`."""
    root = to_json_types(schema)
    return _expand_node(root, root.pop("$defs", {}), ())


def _expand_node(node: Any, definitions: Body, ancestors: tuple[str, ...]) -> Any:
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        name = str(node["$ref"]).rpartition("defs/")[2]
        if name not in definitions:
            raise RequestError(f"response_schema refers to {node['$ref']!r}, which is not in its $defs.")
        return {} if name in ancestors else _expand_node(definitions[name], definitions, (*ancestors, name))
    schema = {to_camel_case(name): value for name, value in node.items()}
    if schema.get("type") == "null":
        del schema["type"]
        schema["nullable"] = True
    elif {"type": "null"} in schema.get("anyOf", ()):
        schema["nullable"] = True
        schema["anyOf"] = [option for option in schema["anyOf"] if option != {"type": "null"}]
        if len(schema["anyOf"]) == 1:
            (option,) = schema.pop("anyOf")
            return schema | _expand_node(option, definitions, ancestors)
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "anyOf" in schema:
        schema["anyOf"] = [_expand_node(option, definitions, ancestors) for option in schema["anyOf"]]
    for field in schema.keys() & {"items", "additionalProperties"}:
        schema[field] = _expand_node(schema[field], definitions, ancestors)
    if isinstance(properties := schema.get("properties"), dict):
        schema["properties"] = {
            name: _expand_node(value, definitions, ancestors) for name, value in properties.items()
        }
        if len(properties) > 1:
            schema.setdefault("propertyOrdering", list(properties))
    return schema
