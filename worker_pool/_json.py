"""Bounds the JSON that comes from outside, before any recursive or expanding step sees it.

Python's own limit on nesting depends on how deep the stack is. A value that one step accepts could
therefore break a later one, such as the answer that carries it together with other sessions' items.
"""

import json
import re
from itertools import chain, islice
from typing import Any

MAX_DEPTH = 100
MAX_CHARS = 1_000_000
"""The bounds on a value that the pool keeps for its caller, such as `metadata` or `options`."""
MAX_TOKENS = 1_100_000
"""Three bytes of JSON can take 80 in memory. This many leave room for two values of `MAX_CHARS`."""
TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{,]', re.DOTALL)


def check(value: object, *, max_depth: int = MAX_DEPTH, max_chars: int = MAX_CHARS) -> None:
    """Raise `ValueError` if the value nests too deep, or its JSON is certain to be too long.

    A small value can have huge JSON, if it holds the same list or string many times.
    """
    level, chars = [value], 0
    for _ in range(max_depth + 1):
        containers = [one for one in level if isinstance(one, (dict, list, tuple))]
        chars += sum(map(len, containers)) + sum(len(one) for one in level if isinstance(one, str))
        if chars > max_chars:
            raise ValueError(f"it is too long: as JSON it has over {max_chars:,} characters")
        if not containers:
            return
        mappings = (one.values() for one in containers if isinstance(one, dict))
        level = list(chain(*containers, *mappings))
    raise _too_deep(max_depth)


def loads(data: bytes) -> Any:
    """Parse a request or a row in bounded memory, or raise `ValueError`."""
    may_be_dense = data.count(b",") + data.count(b"[") + data.count(b"{") > MAX_TOKENS
    if may_be_dense and any(islice(TOKEN.finditer(data), MAX_TOKENS, None)):
        raise ValueError(f"it has too many values, of which about {MAX_TOKENS:,} are read")
    try:
        return json.loads(data)
    except RecursionError:
        raise _too_deep(MAX_DEPTH) from None


def _too_deep(max_depth: int) -> ValueError:
    return ValueError(f"it is nested more than {max_depth} deep")
