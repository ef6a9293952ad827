"""Finds the session that a person means by an id, or by the start of one."""

from collections.abc import Collection

from worker_pool._cli.text import CommandError, excerpt

CANDIDATES_SHOWN = 5


def resolve(typed: str, ids: Collection[str]) -> str:
    """Return the one id that begins with `typed`. An exact match wins over longer ids."""
    if typed in ids:
        return typed
    matches = [id for id in ids if typed and id.startswith(typed)]
    if not matches:
        raise CommandError(f"no open session's id is or begins with {typed!r}")
    if len(matches) > 1:
        shown = [excerpt(id) for id in matches[:CANDIDATES_SHOWN]]
        more = ", ..." if len(matches) > CANDIDATES_SHOWN else ""
        raise CommandError(f"{typed!r} is ambiguous, as it begins {', '.join(shown)}{more}")
    return matches[0]
