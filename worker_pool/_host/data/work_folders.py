"""Chooses and makes a session's own working folder: under `work_dir`, or in the state folder."""

import hashlib
import logging
import os
import re

from worker_pool._errors import InvalidRequest, StartFailed
from worker_pool._store import homes, sessions
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import Store

log = logging.getLogger("worker_pool")

READABLE_CHARS = 32
HASH_CHARS = 24
MADE_BY_THE_POOL = re.compile(rf"/.*-[0-9a-f]{{{HASH_CHARS},}}", re.DOTALL)
"""The path of a session's own folder, or of the one that an import unpacks in."""


class WorkFolders:
    def __init__(self, work_dir: str | None, store: Store) -> None:
        self.work_dir, self._store = work_dir, store

    def path_for(self, session_id: str, earlier: str | None = None) -> str | None:
        """Return the session's `earlier` folder if that still exists. None means no `work_dir`."""
        if self.work_dir is None:
            return None
        if earlier and os.path.isdir(earlier):
            return earlier
        return os.path.join(self.work_dir, folder_name(session_id))

    def choose(self, session_id: str, earlier: SessionRow | None) -> str:
        """Return the `cwd` to store. A session that starts afresh keeps the folder that it had."""
        if earlier and os.path.isdir(self._store.folder.cwd(earlier.number, homes.WORK)):
            return homes.WORK
        return self.path_for(session_id, earlier.own_folder if earlier else None) or homes.WORK

    async def follow(self, row: SessionRow) -> SessionRow:
        """If the session's own folder is gone, record where today's `work_dir` has it."""
        path = self.path_for(row.id, row.cwd) if row.cwd == row.own_folder else None
        if path is None or path == row.cwd:
            return row
        return await self._store.run_until_done(sessions.set_own_folder, row.number, path)

    async def prepare(self, row: SessionRow) -> SessionRow:
        """Get the session's folder ready for a CLI."""
        row = await self.follow(row)
        cwd = self._store.folder.cwd(row.number, row.cwd)
        if row.works_in_own_folder and not os.path.isdir(cwd):
            if not row.old_cwd:  # That session is only now getting a folder.
                log.warning("session %r: its folder %s was gone, and is now empty", row.id, cwd)
            try:
                make(cwd)
            except InvalidRequest as error:
                raise StartFailed(str(error)) from None
        return row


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
