"""Finds the session that a person means by an id, or by the start of one."""

from collections.abc import Collection

from worker_pool._cli.client import Json, PoolClient, session_path
from worker_pool._cli.text import CommandError, line

CANDIDATES_SHOWN = 5


def find_session(client: PoolClient, typed: str) -> Json:
    if (info := client.info(typed)) is not None:
        return info
    ids = [info["id"] for info in client.sessions(memory=False)]
    return client.get(session_path(resolve(typed, ids)))


def resolve(typed: str, ids: Collection[str]) -> str:
    """Return the one id that begins with `typed`. An exact match wins over longer ids.

    An id may also be typed as it is printed, with escapes for its control characters.
    """
    if typed in ids:
        return typed
    matches = [id for id in ids if line(id) == typed]
    matches = matches or [id for id in ids if typed and id.startswith(typed)]
    if not matches:
        raise CommandError(f"no open session's id is or begins with {typed!r}")
    if len(matches) > 1:
        shown = matches[:CANDIDATES_SHOWN]
        more = ", ..." if len(matches) > CANDIDATES_SHOWN else ""
        raise CommandError(f"{typed!r} is ambiguous, as it begins {', '.join(shown)}{more}")
    return matches[0]
