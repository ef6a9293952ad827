"""Checks a caller's arguments, before a pool stores them or a cluster sends them."""

import json
import os
import re
import time
from collections.abc import Collection
from datetime import datetime
from typing import get_args

from worker_pool import _json
from worker_pool._approvals import check_decision
from worker_pool._core.prompts import WhenBusy
from worker_pool._delivery.sink import Sink
from worker_pool._errors import HandleNotFound, InvalidRequest

MAX_NAME_CHARS = 10_000
MAX_MESSAGE_CHARS = 10_000_000
MAX_LIMIT = 2**63 - 1
CURSOR = re.compile(r"([0-9]{1,18})-([0-9]{1,18})")
MAX_INSTRUCTIONS_CHARS = 100_000
MODEL = re.compile(r"[\w@][\w .:/@+()\[\]-]*")
HANDLE = re.compile(r"m([1-9][0-9]{0,17})")


def name(what: str, value: object, most: int = MAX_NAME_CHARS) -> str:
    """Accept any text that is not empty or too long."""
    if not isinstance(value, str):
        raise InvalidRequest(f"{what} must be a string, not {type(value).__name__}")
    if not value:
        raise InvalidRequest(f"{what} is empty")
    if len(value) > most:
        raise InvalidRequest(f"{what} is too long: {len(value):,} characters, of at most {most:,}")
    try:
        if not value.isascii():  # A long text is then not copied, which would hold the loop.
            value.encode()
    except UnicodeEncodeError as error:
        raise InvalidRequest(f"{what} has a lone surrogate at {error.start}") from None
    return value


def words(what: str, value: object, most: int = MAX_MESSAGE_CHARS) -> str:
    """Accept a text that has more than white space."""
    text = name(what, value, most)
    if text.isspace():
        raise InvalidRequest(f"{what} is empty but for white space")
    return text


def prompt(value: object, max_prompt_chars: int, *, has_files: bool = False) -> str:
    if has_files and isinstance(value, str) and not value.strip():
        return ""
    if isinstance(value, str) and len(value) > max_prompt_chars:
        raise InvalidRequest(
            f"the prompt is too long: it has {len(value):,} characters, "
            f"and max_prompt_chars is {max_prompt_chars:,}"
        )
    return words("the prompt", value, max_prompt_chars)


def model(value: object) -> str | None:
    if value is None:
        return None
    if not MODEL.fullmatch(text := name("model", value)):
        raise InvalidRequest(f"model must be a model's name, not {text[:100]!r}")
    return text


def instructions(value: object) -> str | None:
    if value is None or value == "":
        return None if value is None else ""
    if "\0" in (text := name("instructions", value, MAX_INSTRUCTIONS_CHARS)):
        raise InvalidRequest("instructions has a NUL character")
    return text


def when_busy(value: WhenBusy) -> WhenBusy:
    if value not in get_args(WhenBusy):
        raise InvalidRequest(f'when_busy must be "queue", "merge" or "steer", not {value!r}')
    return value


def not_before(value: object) -> float | None:
    """Return the Unix time, or None if there is nothing to wait for."""
    if value is None:
        return None
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise InvalidRequest(f"not_before must be a datetime with a time zone, not {value!r}")
    return value.timestamp() if value.timestamp() > time.time() else None


def agent(value: object, known: Collection[str]) -> str | None:
    if value is None:
        return None
    if (chosen := name("agent", value)) not in known:
        raise InvalidRequest(f"unknown agent {chosen!r}: use one of {', '.join(known)}")
    return chosen


def path(what: str, value: object) -> str:
    text = name(what, os.fspath(value) if isinstance(value, os.PathLike) else value)
    if "\0" in text:
        raise InvalidRequest(f"{what} has a NUL character")
    try:
        return name(what, os.path.abspath(os.path.expanduser(text)))
    except FileNotFoundError:
        raise InvalidRequest(f"{what} can't be found: the host's own folder is gone") from None


def as_json(what: str, value: object) -> str:
    try:
        _json.check(value)
        text = json.dumps(value, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"{what} must be JSON: {error}") from None
    return name(f"{what}, as JSON,", text, _json.MAX_CHARS)


def limit(value: object) -> int | None:
    if type(value) is int and value > MAX_LIMIT:
        raise InvalidRequest(f"limit is too large: give at most {MAX_LIMIT}, or None for no limit")
    if value is None or (type(value) is int and value >= 0):
        return value
    raise InvalidRequest(f"limit must be a whole number of 0 or more, not {value!r}")


def cursor(value: object) -> tuple[int, int] | None:
    """Return the turn's number and the handle that an `Entry.cursor` is made of."""
    if value is None:
        return None
    if match := CURSOR.fullmatch(name("before", value)):
        return int(match[1]), int(match[2])
    raise InvalidRequest(f"before must be the cursor of an entry of the history, not {value!r}")


def handle(value: object) -> int:
    if match := HANDLE.fullmatch(name("the handle", value)):
        return int(match[1])
    raise HandleNotFound(f"{value!r} is no handle: they go m1, m2 and so on")


def sink(value: object) -> None:
    if value is None:
        return
    if not isinstance(value, Sink):
        raise InvalidRequest("sink must be an instance of a subclass of Sink")
    if not (isinstance(value.max_chars, int) and value.max_chars > 0):
        raise InvalidRequest(f"the sink's max_chars must be 1 or more, not {value.max_chars!r}")


def approver(value: object) -> None:
    if not (value is None or callable(value)):
        raise InvalidRequest("approver must be an async function of an ApprovalRequest")


def answer(request_id: object, decision: object) -> None:
    if not isinstance(request_id, str):
        raise InvalidRequest(f"request_id must be a string, not {type(request_id).__name__}")
    check_decision(decision)
