"""Fills a state folder with the work that an earlier pool might have left, in one commit."""

import uuid
from contextlib import closing
from pathlib import Path

from worker_pool._delivery import storage
from worker_pool._store import outbox, sessions, turns
from worker_pool._store.connection import connect
from worker_pool._store.folder import Folder
from worker_pool._store.sessions import NewSession
from worker_pool._store.turns import NewTurn


def leave_backlog(
    state_dir: str | Path,
    count: int,
    *,
    prompt: str | None = None,
    not_before: float | None = None,
    message: str | None = None,
) -> None:
    """Make Demo sessions, from `old-0` on, each with this prompt waiting and this text unsent."""
    Path(state_dir).mkdir(0o700, parents=True, exist_ok=True)
    with closing(connect(Folder(Path(state_dir)))) as db:
        db.execute("BEGIN")
        outbox.record_sink(db, has_sink=True)
        for id in (f"old-{index}" for index in range(count)):
            new = NewSession(id, "demo", str(Path.cwd()), id, "null")
            number = sessions.create(db, new, lambda _: False).number
            if prompt:
                turns.add(
                    db, number, NewTurn("t", str(uuid.uuid4()), prompt, not_before=not_before)
                )
            if message:
                storage.queue_text(db, number, None, "host", [message])
        db.execute("COMMIT")
