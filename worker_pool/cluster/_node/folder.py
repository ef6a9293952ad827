"""The `cluster` folder inside a node's state folder.

node.json    the node's name and id, and its copy of the table of nodes
sessions/    a file for each session that the node holds
tmp/         archives on their way to or from NATS
"""

import asyncio
import fcntl
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from worker_pool import PoolLocked, StoreError
from worker_pool._system import files
from worker_pool.cluster._directory import NodeTable, key_of

T = TypeVar("T")

Phase = Literal["arriving", "home", "leaving"]


class Identity(Struct, frozen=True):
    cluster: str
    node: str
    id: str
    nodes: NodeTable = {}


class SessionRecord(Struct, frozen=True):
    id: str
    epoch: int
    phase: Phase
    """Unless it is `home`, a move is under way, and only the directory knows how that ended."""


class NodeFolder:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "cluster"
        self._sessions, self._tmp = self._path / "sessions", self._path / "tmp"

    @contextmanager
    def locked(self) -> Iterator[None]:
        with _store_errors():
            for folder in self._path.parent, self._path, self._sessions, self._tmp:
                folder.mkdir(0o700, parents=True, exist_ok=True)
            lock = open(self._path / "node.lock", "ab")  # noqa: SIM115
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise PoolLocked(f"another node has {self._path.parent} open") from None
            for left in self._tmp.iterdir():
                shutil.rmtree(left, ignore_errors=True)
            yield

    @asynccontextmanager
    async def scratch_file(self) -> AsyncIterator[Path]:
        with _store_errors():
            folder = tempfile.mkdtemp(dir=self._tmp)
            try:
                yield Path(folder) / "archive"
            finally:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    def identity(self) -> Identity | None:
        path = self._path / "node.json"
        return _read(path, Identity) if path.exists() else None

    def sessions(self) -> list[SessionRecord]:
        """A damaged record is left out. The directory then says whether this node is the home."""
        records = []
        for path in self._sessions.iterdir():
            with suppress(StoreError):
                records += [] if path.suffix else [_read(path, SessionRecord)]
        return records

    async def save_identity(self, identity: Identity) -> None:
        await asyncio.to_thread(_write, self._path / "node.json", identity)

    async def save_session(self, record: SessionRecord) -> None:
        await asyncio.to_thread(_write, self._sessions / key_of(record.id), record)

    async def remove_session(self, id: str) -> None:
        await asyncio.to_thread(_write, self._sessions / key_of(id), None)


@contextmanager
def _store_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"the node's state folder can't be used: {error}") from None


def _read(path: Path, kind: type[T]) -> T:
    try:
        with _store_errors():
            return msgspec.json.decode(path.read_bytes(), type=kind)
    except msgspec.DecodeError as error:
        raise StoreError(f"{path} is damaged ({error}): evict this node") from None


def _write(path: Path, value: Struct | None) -> None:
    """Replace or remove the file, whole and durably."""
    with _store_errors():
        if value is None:
            files.discard(files.partial_path(path))
            files.discard(path)
            files.sync_folder(path.parent)
        else:
            with files.replacing(path) as file:
                file.write(msgspec.json.encode(value))
