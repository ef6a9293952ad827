"""Chooses and makes the folder that a session gets under the pool's `work_dir`."""

import hashlib
import logging
import os
import re

from worker_pool._errors import InvalidRequest, StartFailed
from worker_pool._store import sessions
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import Store

log = logging.getLogger("worker_pool")

READABLE_CHARS = 32
HASH_CHARS = 24


class WorkFolders:
    def __init__(self, work_dir: str | None, store: Store) -> None:
        self._work_dir, self._store = work_dir, store
        self._has_warned = False

    def path_for(self, session_id: str, earlier: str | None = None) -> str | None:
        """Return the session's `earlier` folder if that still exists. None means no `work_dir`."""
        if self._work_dir is None:
            return None
        if earlier and os.path.isdir(earlier):
            return earlier
        return os.path.join(self._work_dir, folder_name(session_id))

    async def follow(self, row: SessionRow) -> SessionRow:
        """If the session's own folder is gone, record where today's `work_dir` has it."""
        path = self.path_for(row.id, row.cwd) if row.works_in_own_folder else None
        if path is None or path == row.cwd:
            return row
        return await self._store.run_until_done(sessions.set_own_folder, row.number, path)

    async def prepare(self, row: SessionRow) -> SessionRow:
        """Get the session's folder ready for a CLI. A restored backup may lack that folder."""
        row = await self.follow(row)
        if row.works_in_own_folder and not os.path.isdir(row.cwd):
            log.warning("session %r: its folder %s was gone, and is now empty", row.id, row.cwd)
            try:
                make(row.cwd)
            except InvalidRequest as error:
                raise StartFailed(str(error)) from None
        self._warn_if_state_is_inside(row.id, row.cwd)
        return row

    def _warn_if_state_is_inside(self, session_id: str, cwd: str) -> None:
        if self._has_warned:
            return
        cwd, state_dir = os.path.realpath(cwd), os.path.realpath(self._store.folder.path)
        if os.path.commonpath([cwd, state_dir]) == cwd:
            self._has_warned = True
            log.warning(
                "session %r works in %s, which contains the state folder, so its agent can read "
                "every session's text: give the pool a work_dir, or move the state folder",
                *(session_id, cwd),
            )


def folder_name(session_id: str) -> str:
    """Return the id's first words and then its hash, as in `chat-42-5d41402abc4b2a76b9719d91`.

    The hash alone keeps names apart, so a file system may ignore case or normalise the letters.
    """
    words = "-".join(re.findall(r"[^\W_]+", session_id))[:READABLE_CHARS].rstrip("-")
    digest = hashlib.sha256(session_id.encode()).hexdigest()[:HASH_CHARS]
    return f"{words or 'session'}-{digest}"


def make(path: str) -> None:
    try:
        os.makedirs(path, mode=0o700, exist_ok=True)
    except OSError as error:
        raise InvalidRequest(f"the folder {path} can't be made: {error.strerror}") from None
