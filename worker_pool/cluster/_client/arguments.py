"""Checks the arguments that can't be sent as they are. The node checks all the others."""

import os
from datetime import datetime
from pathlib import Path

from worker_pool import InvalidRequest


def name(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidRequest(f"{what} must be a string, not {type(value).__name__}")
    if not value:
        raise InvalidRequest(f"{what} is empty")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InvalidRequest(f"{what} has a lone surrogate at {error.start}") from None
    return value


def required_path(what: str, value: object) -> Path:
    text = name(what, os.fspath(value) if isinstance(value, os.PathLike) else value)
    if "\0" in text:
        raise InvalidRequest(f"{what} has a NUL character")
    return Path(os.path.abspath(os.path.expanduser(text)))


def path(cwd: object) -> str | None:
    return None if cwd is None else str(required_path("cwd", cwd))


def time(value: object) -> str | None:
    if value is None:
        return None
    if not (isinstance(value, datetime) and value.utcoffset() is not None):
        raise InvalidRequest(f"not_before must be a datetime with a time zone, not {value!r}")
    return value.isoformat()
