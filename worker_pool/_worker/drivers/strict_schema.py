"""Codex and Grok send a turn's schema in a provider's strict mode, which takes only some."""

import json
from typing import Any

from bridge.tail import Row

KEYWORDS = {
    *("$defs", "$ref", "additionalProperties", "anyOf", "const", "description", "enum", "items"),
    *("maxItems", "maximum", "minItems", "minimum", "properties", "required", "title", "type"),
}


def output_schema(schema_json: str | None) -> Row:
    """Return the `outputSchema` parameter, or nothing if only the prompt can carry this schema."""
    schema = json.loads(schema_json or "null")
    return {"outputSchema": schema} if _close_objects(schema) else {}


def _close_objects(schema: Any) -> bool:
    """Forbid the properties that no object names. Return whether the schema is then strict."""
    if not (isinstance(schema, dict) and schema.keys() <= KEYWORDS):
        return False
    properties = schema.get("properties", {})
    if "object" in schema.get("type", ""):
        is_open = schema.setdefault("additionalProperties", False) is not False
        if is_open or not properties or set(properties) != set(schema.get("required", ())):
            return False
    parts = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    parts += [schema.get("items")] if "array" in schema.get("type", "") else []
    is_typed = bool(schema.keys() & {"$ref", "anyOf", "enum", "type"})
    return is_typed and all(map(_close_objects, parts))
