"""Runs the store's queries on one thread, and commits those that wait together as a group."""

import asyncio
import logging
import queue
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Concatenate, ParamSpec, TypeVar

from worker_pool._errors import PoolClosed, StoreError
from worker_pool._store.checkpoints import Checkpointer
from worker_pool._store.connection import connect
from worker_pool._store.folder import Folder
from worker_pool._store.reserve import NO_ROOM, Reserve

log = logging.getLogger("worker_pool")

P = ParamSpec("P")
T = TypeVar("T")
Db = sqlite3.Connection

MAX_BATCH = 64
RETRY_S = 0.25


@dataclass
class QueuedQuery:
    query: Callable[[Db], Any]
    future: "asyncio.Future[Any]"
    alone: bool = False
    """True if the query can't run inside a transaction."""
    result: Any = None
    error: BaseException | None = None


class Store:
    """Runs queries in the order of the calls. Each is atomic, and on disk when it returns.

    Cancelling the wait for a query does not cancel the query.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._loop = asyncio.get_running_loop()
        self._calls: queue.SimpleQueue[QueuedQuery | None] = queue.SimpleQueue()
        self._closed = False
        self._stopped: asyncio.Future[None] = self._loop.create_future()
        self._thread = threading.Thread(target=self._serve, name="worker-pool-store", daemon=True)
        self._db: Db | None = None
        self._checkpointer: Checkpointer | None = None
        self._reserve: Reserve | None = None
        self.snapshot_lock = asyncio.Lock()
        """Hold this while reading through a second connection, which would block `scrub`."""

    async def open(self) -> None:
        self._thread.start()
        await self._submit(lambda _: self._connect(), alone=True)

    async def close(self) -> None:
        self._closed = True
        self._calls.put(None)
        await asyncio.shield(self._stopped)
        self._thread.join()

    def run(
        self, query: Callable[Concatenate[Db, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> "asyncio.Future[T]":
        return self._submit(lambda db: query(db, *args, **kwargs))

    async def run_until_done(
        self, query: Callable[Concatenate[Db, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Record something that has already happened, trying again until the store accepts it."""
        warned = False
        while True:
            try:
                return await self.run(query, *args, **kwargs)
            except StoreError as error:
                if not warned:
                    log.warning("%s; waiting to try again", error)
                warned = True
                await asyncio.sleep(RETRY_S)

    async def scrub(self) -> None:
        """Erase the last traces of deleted rows, in a time that the store's size doesn't affect."""
        async with self.snapshot_lock:
            await self._submit(self._erase_log, alone=True)

    def _submit(self, query: Callable[[Db], T], *, alone: bool = False) -> "asyncio.Future[T]":
        if self._closed:
            raise PoolClosed("the pool is closed")
        call = QueuedQuery(query, self._loop.create_future(), alone)
        self._calls.put(call)
        return call.future

    # The methods below run on the store's thread.

    def _connect(self) -> None:
        self.folder.lock()
        self._reserve = Reserve(self.folder.reserve)
        self._db = connect(self.folder)
        self._reserve.guard(self._db)
        self._checkpointer = Checkpointer(self._db, self.folder.store)
        with suppress(sqlite3.OperationalError):
            self._erase_log(self._db)  # The last host may have been killed during a `delete`.
        self._reserve.has_room()

    def _serve(self) -> None:
        while True:
            waiting = [self._calls.get()]
            while len(waiting) < MAX_BATCH and not self._calls.empty():
                waiting.append(self._calls.get())
            for alone, calls in groupby(filter(None, waiting), lambda call: call.alone):
                for batch in ([call] for call in calls) if alone else [list(calls)]:
                    self._perform(batch)
                    # After the loop is woken, a system call here would have to wait for the GIL.
                    is_checkpoint_due = self._is_checkpoint_due()
                    with suppress(RuntimeError):  # The loop is closed.
                        self._loop.call_soon_threadsafe(_resolve, batch)
                    if is_checkpoint_due:
                        self._checkpoint()
            if None in waiting:
                return self._disconnect()

    def _perform(self, batch: list[QueuedQuery]) -> None:
        error = self._attempt(batch)
        if error and len(batch) > 1:
            for call in batch:  # Run each by itself, so that one bad query fails no other.
                self._perform([call])
            return
        while error and self._reserve and self._reserve.release_for(error):
            error = self._attempt(batch)
        if error:
            batch[0].error = self._explained(error)

    def _attempt(self, batch: list[QueuedQuery]) -> Exception | None:
        db: Any = self._db
        try:
            if not batch[0].alone:
                db.execute("BEGIN")
            for call in batch:
                call.result = call.query(db)
            if db and db.in_transaction:
                db.execute("COMMIT")
        except Exception as error:
            if db and db.in_transaction:
                with suppress(sqlite3.Error):
                    db.execute("ROLLBACK")
            return error
        return None

    def _is_checkpoint_due(self) -> bool:
        try:
            return bool(self._checkpointer and self._checkpointer.is_due())
        except OSError:
            return False

    def _checkpoint(self) -> None:
        assert self._checkpointer
        # The log is safe meanwhile, and a fault that lasts makes the queries fail too.
        with suppress(OSError, sqlite3.Error):
            self._checkpointer.run()

    def _erase_log(self, _: Db) -> None:
        assert self._checkpointer
        try:
            self._checkpointer.erase_log()
        except OSError as error:
            raise sqlite3.OperationalError(error.strerror) from error

    def _explained(self, error: Exception) -> Exception:
        if (
            type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError)
            or str(error) == NO_ROOM
        ):
            explained = StoreError(f"the store {self.folder.store} can't be used: {error}")
            explained.__cause__ = error
            return explained
        return error

    def _disconnect(self) -> None:
        if self._reserve:
            with suppress(OSError):
                self._reserve.remove()
        if self._db and self._checkpointer:
            with suppress(sqlite3.Error):
                self._erase_log(self._db)  # Closing would run a checkpoint that zeroes nothing.
        if self._db:
            with suppress(OSError, sqlite3.Error):
                self._db.close()
                self.folder.record_clean_close()
        if self._checkpointer:
            self._checkpointer.close()
        self.folder.unlock()
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._stopped.set_result, None)


def _resolve(batch: list[QueuedQuery]) -> None:
    for call in batch:
        if call.future.done():
            continue
        if call.error:
            call.future.set_exception(call.error)
        else:
            call.future.set_result(call.result)
