"""Keeps a gateway open for each session that has a worker, also across a restart of the host.

A gateway's folder is a temporary one. A sandbox can then hide the whole state folder, and tools
that copy the state folder meet no named pipe. The state folder has only a record of each gateway.
"""

import hashlib
import json
import logging
import os
import secrets
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from worker_pool._gateway_protocol import CALLS, CODE_VARIABLE, FOLDER_PREFIX, FOLDER_VARIABLE
from worker_pool._host.gateway.server import GatewayServer, Perform
from worker_pool._records import record
from worker_pool._store.folder import Folder
from worker_pool._system import tree
from worker_pool._tasks import Tasks, paced

log = logging.getLogger("worker_pool")


@record
class GatewayRecord:
    """What the next pool needs to reopen a gateway. The field names are stored JSON keys."""

    session_id: str
    folder: str
    code_digest: str
    """Only a digest is stored, so that no agent can read another session's code here."""
    owner: str
    """The state folder's inode. A copy of that folder must leave the original's gateways alone."""


class Gateways:
    def __init__(self, folder: Folder, tasks: Tasks, max_file_bytes: int, perform: Perform) -> None:
        self._state, self._records = folder, folder.gateway_records
        self._tasks, self._max_file_bytes, self._perform = tasks, max_file_bytes, perform
        self._servers: dict[str, GatewayServer] = {}

    def open(self, session_id: str) -> dict[str, str]:
        """Open a new gateway for a CLI that is about to start, and return its variables."""
        self.close(session_id)
        code, folder = secrets.token_hex(16), None
        try:
            folder = tempfile.mkdtemp(prefix=FOLDER_PREFIX)
            digest = hashlib.sha256(code.encode()).hexdigest()
            record = GatewayRecord(session_id, folder, digest, self._owner())
            self._records.mkdir(parents=True, exist_ok=True)
            self._record_path(Path(folder)).write_text(json.dumps(vars(record)))
            os.mkfifo(Path(folder, CALLS), 0o600)
            self._serve(record)
        except OSError as error:
            log.warning("session %r: its agent gets no gateway for `send`: %s", session_id, error)
            if folder:
                self._remove(Path(folder))
            return {}
        return {FOLDER_VARIABLE: folder, CODE_VARIABLE: code}

    async def reopen(self, live_ids: set[str]) -> None:
        """Serve the gateways that an earlier pool left, as its workers may still be running."""
        shutil.rmtree(self._state.gateway_files, ignore_errors=True)
        async for path in paced(self._records.glob("*")):
            try:
                record = GatewayRecord(**json.loads(path.read_bytes()))
                if record.owner == self._owner():
                    self.close(record.session_id)
                    self._serve(record)
                    if record.session_id not in live_ids:
                        self.close(record.session_id)
                    continue
            except (OSError, ValueError, TypeError):
                pass  # A reboot has emptied the temporary folder, or a kill has cut the record off.
            with suppress(OSError):
                path.unlink()

    def close(self, session_id: str) -> None:
        if server := self._servers.pop(session_id, None):
            server.stop()
            self._remove(server.folder)

    def close_all(self, *, leave_for_next_pool: bool) -> None:
        for session_id in list(self._servers):
            if leave_for_next_pool:
                self._servers.pop(session_id).stop()
            else:
                self.close(session_id)

    def _serve(self, record: GatewayRecord) -> None:
        self._servers[record.session_id] = GatewayServer(
            Path(record.folder),
            record.code_digest,
            session_id=record.session_id,
            state=self._state,
            max_file_bytes=self._max_file_bytes,
            perform=self._perform,
            tasks=self._tasks,
        )

    def _remove(self, folder: Path) -> None:
        with suppress(OSError):  # This is usually all, and works in a host with no descriptor left.
            (folder / CALLS).unlink(missing_ok=True)
            folder.rmdir()
        with suppress(OSError):
            tree.remove(folder)
        with suppress(OSError):
            self._record_path(folder).unlink()

    def _record_path(self, folder: Path) -> Path:
        return self._records / folder.name

    def _owner(self) -> str:
        stat = self._state.path.stat()
        return f"{stat.st_dev}:{stat.st_ino}"
