"""Makes JSON Schemas, and checks values against them.

The libraries are slow to load and a large value is slow to check, so the host calls this on a
thread. Nothing here reads a file or an address.
"""

import json
import re
from contextlib import suppress
from typing import Any

from worker_pool import _checks as checks
from worker_pool import _json
from worker_pool._errors import InvalidRequest

MAX_SCHEMA_CHARS = 100_000
PROBLEM_CHARS = 300
FENCED = re.compile(r"^```\w*\n(.*?)^```", re.DOTALL | re.MULTILINE)
MAX_SEARCHED_CHARS = 100_000
"""An answer that is not all JSON is searched for some only in this much of its end."""


def of(schema: Any) -> Any:
    """Return the JSON Schema of a type. A JSON Schema, or None, is returned as it is."""
    if schema is None or isinstance(schema, dict | bool):
        return schema
    import msgspec

    try:
        made = msgspec.json.schema(schema)
    except (TypeError, NameError) as error:
        kinds = "a JSON Schema, or a type that msgspec can describe"
        raise InvalidRequest(f"schema must be {kinds}: {error}") from None
    if root := made.pop("$ref", None):  # No CLI takes a schema whose top level is a reference.
        name = root.removeprefix("#/$defs/")
        own = made["$defs"][name]
        if json.dumps(root) not in json.dumps(made):
            del made["$defs"][name]
        made = own | (made if made["$defs"] else {})
    return made


def to_json(schema: Any) -> str:
    """Return a type's or a JSON Schema's text, or raise `InvalidRequest` if it can't be used."""
    from jsonschema import SchemaError
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    text = checks.name("schema, as JSON,", checks.as_json("schema", of(schema)), MAX_SCHEMA_CHARS)
    schema = json.loads(text)
    try:
        validator = _validator(schema)
        validator.check_schema(schema)
        root = Resource.from_contents(schema, DRAFT202012)
        _follow_references(root, Registry().resolver_with_root(root))
        validator.is_valid({})  # A reference that leads only to itself never ends.
    except SchemaError as error:
        raise InvalidRequest(f"schema is not valid: {_described(error)}") from None
    except Unresolvable as error:
        raise InvalidRequest(f"schema refers to {error.ref!r}, which is not in it") from None
    except (AttributeError, RecursionError, TypeError, ValueError) as error:
        raise InvalidRequest(f"schema is not valid: {type(error).__name__}") from None
    return text


def problem(schema: Any, value: Any) -> str | None:
    """Say where a value does not fit a schema, and why. Return None if it fits."""
    try:
        error = next(_validator(schema).iter_errors(value), None)
    except Exception as cause:  # A schema can be valid, and still fail on some value.
        return f"checking it raised {type(cause).__name__}"
    return error and _described(error)


def json_in(answer: str) -> str | None:
    """Return the answer if it is JSON, or else its last code block or paragraph if that is."""
    end = answer[-MAX_SEARCHED_CHARS:].rstrip()
    for text in (answer, *FENCED.findall(end)[-1:], end.rpartition("\n\n")[2]):
        with suppress(ValueError):
            value = _json.loads(text.encode())
            _json.check(value, max_chars=len(text))
            json.dumps(value, allow_nan=False)
            return text.strip()
    return None


def _validator(schema: Any) -> Any:
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    # With no registry of its own, a validator would fetch what a `$ref` names.
    return validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())


def _follow_references(resource: Any, resolver: Any) -> None:
    for keyword in ("$ref", "$dynamicRef"):
        if isinstance(resource.contents, dict) and keyword in resource.contents:
            resolver.lookup(resource.contents[keyword])
    for part in resource.subresources():
        _follow_references(part, resolver.in_subresource(part))


def _described(error: Any) -> str:
    return f"at {error.json_path[:PROBLEM_CHARS]}, {error.message[-PROBLEM_CHARS:]}"
