"""Converts values to and from the form that they have in the store's columns."""

import json
from datetime import UTC, datetime
from typing import Any

_encode = json.JSONEncoder(default=vars).encode


def to_json(value: object) -> str | None:
    return None if value is None else _encode(value)


def from_json(column: str | None) -> Any:
    return None if column is None else json.loads(column)


def to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def handle_name(number: int) -> str:
    return f"m{number}"
