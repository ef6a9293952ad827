"""Reads a request's fields. An unknown one is refused: a misspelt `dry_run` must not suspend."""

import json
from collections.abc import Mapping
from typing import Any

from aiohttp import web

from worker_pool.control._refusals import Refusal

Fields = dict[str, Any]

KINDS = {str: "a string", bool: "true or false", int: "a whole number"}
TRUTHS = {"true": True, "false": False}


async def body(request: web.Request, *required: str, **kinds: type) -> Fields:
    """The JSON object's fields. A null counts as left out, except where any JSON will do."""
    for name in request.query:
        raise _invalid(name, "can't be in the query: a POST takes its fields as JSON")
    data = await request.read()
    try:
        given = json.loads(data) if data.strip() else {}
    except (ValueError, RecursionError) as error:
        raise _invalid("body", f"is not JSON: {error}") from None
    if not isinstance(given, dict):
        raise _invalid("body", "must be a JSON object")
    fields = _checked(given, kinds)
    for name in required:
        if name not in fields:
            raise _invalid(name, "is required")
    return fields


def query(request: web.Request, **kinds: type) -> Fields:
    given = {name: _parsed(text) for name, text in request.query.items()}
    return _checked(given, kinds)


def _parsed(text: str) -> object:
    is_number = text.isdecimal() and len(text) < 19
    return int(text) if is_number else TRUTHS.get(text, text)


def _checked(given: Fields, kinds: Mapping[str, type]) -> Fields:
    fields = {}
    for name, value in given.items():
        if name not in kinds:
            raise _invalid(name, f"is no field of this route, which takes {_listed(kinds)}")
        if kinds[name] is object or type(value) is kinds[name]:
            fields[name] = value
        elif value is not None:
            raise _invalid(name, f"must be {KINDS[kinds[name]]}")
    return fields


def _listed(kinds: Mapping[str, type]) -> str:
    return ", ".join(kinds) or "none"


def _invalid(field: str, problem: str) -> Refusal:
    return Refusal(400, "invalid_request", f"{field} {problem}", field=field)
