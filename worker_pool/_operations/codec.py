"""Converts between plain data and typed values with msgspec, and puts its errors in plain words."""

import json
import os
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypeVar, get_args, get_type_hints

import msgspec

from worker_pool._tasks import paced

T = TypeVar("T")

JSON_WORDS = {
    "str": "a string",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a JSON object",
    "uuid": "a UUID",
    "bytes": "a string of base64",
    "datetime": "a time in ISO 8601",
}
BAD_KEY = re.compile(r"Object (contains unknown|missing required) field `(.*?)`", re.DOTALL)
LOCATION = re.compile(r"(.*?)(?: - at `\$\.?([\w.\[\]]*)`)?", re.DOTALL)
EXPECTED = re.compile(r"Expected `(.*?)`(?:, got `.*`)?(.*)")


class FieldError(ValueError):
    """One field does not fit its type. `field` is its path, such as `files[0].name`."""

    def __init__(self, field: str, problem: str, *, unknown: bool = False) -> None:
        super().__init__(f"{field} {problem}")
        self.field, self.problem, self.unknown = field, problem, unknown


def convert(
    data: object, kind: type[T], *, strict: bool = True, words: Mapping[str, str] = JSON_WORDS
) -> T:
    """Check `data` against a type, or raise `FieldError`. Unless `strict`, strings are parsed."""
    try:
        return msgspec.convert(data, kind, strict=strict)
    except msgspec.ValidationError as error:
        raise _reworded(str(error), kind, words) from None
    except UnicodeEncodeError as error:
        raise FieldError(ascii(error.object), "has a lone surrogate") from None


def to_json(value: object) -> str:
    """Encode any result. Unlike msgspec's encoder, this accepts a lone surrogate in metadata."""
    plain: Any = msgspec.to_builtins(value, builtin_types=[datetime], enc_hook=os.fspath)
    return json.dumps(plain, default=datetime.isoformat)


async def to_json_in_steps(value: object) -> str:
    """Do as `to_json`, but let other tasks run if the result is a list of any length."""
    if isinstance(value, msgspec.Struct) and len(value.__struct_fields__) == 1:
        (name,) = value.__struct_fields__
        if isinstance(items := getattr(value, name), list):
            return f'{{"{name}": [{", ".join([to_json(one) async for one in paced(items)])}]}}'
    return to_json(value)


def _reworded(message: str, model: type, words: Mapping[str, str]) -> FieldError:
    located = LOCATION.fullmatch(message)
    assert located
    problem, path = located[1], (located[2] or "").removesuffix("[...]")
    if key := BAD_KEY.fullmatch(problem):
        field = f"{path}.{key[2]}" if path else key[2]
        if key[1] == "missing required":
            return FieldError(field, "is required")
        return FieldError(field, "is not a known field", unknown=True)
    if expected := EXPECTED.fullmatch(problem):
        kinds = (words.get(kind, kind) for kind in expected[1].split(" | ") if kind != "null")
        subject = "has a value that " if (located[2] or "").endswith("[...]") else ""
        return FieldError(path, f"{subject}must be {', or '.join(kinds)}{expected[2]}")
    if problem == "Invalid RFC3339 encoded datetime":
        return FieldError(path, "must be a time such as 2030-01-31T09:00:00Z")
    if problem == "Invalid UUID":
        return FieldError(path, "must be a UUID")
    if problem.startswith("Invalid enum value") and (hint := get_type_hints(model).get(path)):
        return FieldError(path, f"must be one of {', '.join(get_args(hint))}")
    return FieldError(path, f"is not valid: {problem}")
