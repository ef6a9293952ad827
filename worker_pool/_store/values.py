"""Converts values to and from the form that they have in the store's columns."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

from worker_pool import _json

log = logging.getLogger("worker_pool")

MAX_STORED_DEPTH = 500
"""Earlier releases took any depth that Python did. This much is safe at every later step."""

_encode = json.JSONEncoder(default=vars).encode
_decode = json.JSONDecoder().decode


def to_json(value: object) -> str | None:
    return None if value is None else _encode(value)


def from_json(column: str | None) -> Any:
    """A value that is damaged, or too deep to pass on, reads as None and holds nothing up."""
    try:
        return None if column is None else parse(column)
    except (ValueError, TypeError, RecursionError):
        log.error("a value in the store is damaged or too deep, and is read as null")
        return None


def parse(column: str) -> Any:
    value = _decode(column)
    if len(column) > 2 * MAX_STORED_DEPTH:
        _json.check(value, max_depth=MAX_STORED_DEPTH, max_chars=len(column))
    return value


def to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def handle_name(number: int) -> str:
    return f"m{number}"
