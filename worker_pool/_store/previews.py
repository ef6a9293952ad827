"""Queries on the preview messages that are in the chat."""

from worker_pool._records import record
from worker_pool._store.store import Db


@record
class PreviewRow:
    route: str
    platform_id: str


def find(db: Db, session: int, turn: int) -> PreviewRow | None:
    query = "SELECT route, platform_id FROM previews WHERE session = ? AND turn = ?"
    row = db.execute(query, (session, turn)).fetchone()
    return PreviewRow(*row) if row else None


def save(db: Db, session: int, turn: int, preview: PreviewRow) -> None:
    """Record a turn's preview, unless the session has been deleted."""
    db.execute(
        "INSERT OR REPLACE INTO previews (session, turn, route, platform_id)"
        " SELECT number, ?, ?, ? FROM sessions WHERE number = ?",
        (turn, preview.route, preview.platform_id, session),
    )


def remove(db: Db, session: int, turn: int) -> None:
    db.execute("DELETE FROM previews WHERE session = ? AND turn = ?", (session, turn))
