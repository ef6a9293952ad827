"""Guards the path that an export or a backup writes to."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from worker_pool._errors import InvalidRequest, StoreError

_being_written: set[str] = set()


@contextmanager
def writing(path: str, *sources: str | os.PathLike[str] | None) -> Iterator[str]:
    """Yield the real path. It must be outside the folders that are copied, and have one writer."""
    real = os.path.realpath(path)
    for source in map(os.path.realpath, filter(None, sources)):
        if os.path.commonpath([real, source]) == source:
            raise InvalidRequest(f"{path} is inside {source}, which it copies: use another path")
    if real in _being_written:
        raise InvalidRequest(f"{path} is being written already: wait for that to end")
    _being_written.add(real)
    try:
        yield real
    except (OSError, sqlite3.Error) as error:
        raise StoreError(f"{path} was not written: {error}") from None
    finally:
        _being_written.discard(real)
