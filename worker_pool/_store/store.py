"""Runs the store's queries on one thread, and commits those that wait together as a group."""

import asyncio
import logging
import queue
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, Concatenate, ParamSpec, TypeVar

from worker_pool._errors import PoolClosed, StoreError
from worker_pool._store.connection import connect
from worker_pool._store.folder import Folder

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
        self._folder = folder
        self._loop = asyncio.get_running_loop()
        self._calls: queue.SimpleQueue[QueuedQuery | None] = queue.SimpleQueue()
        self._closed = False
        self._stopped: asyncio.Future[None] = self._loop.create_future()
        self._thread = threading.Thread(target=self._serve, name="worker-pool-store", daemon=True)
        self._db: Db | None = None
        self._scrubs = self._last_scrub = 0
        """How many have begun, and which was the last to succeed."""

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

    async def insist(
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
        """Rewrite the file, since deleted text lingers in free pages, page gaps and the log."""
        await self._submit(partial(self._scrub, asked_after=self._scrubs), alone=True)

    def _submit(self, query: Callable[[Db], T], *, alone: bool = False) -> "asyncio.Future[T]":
        if self._closed:
            raise PoolClosed("the pool is closed")
        call = QueuedQuery(query, self._loop.create_future(), alone)
        self._calls.put(call)
        return call.future

    # The methods below run on the store's thread.

    def _connect(self) -> None:
        self._folder.lock()
        self._db = connect(self._folder)

    def _serve(self) -> None:
        while True:
            waiting = [self._calls.get()]
            while len(waiting) < MAX_BATCH and not self._calls.empty():
                waiting.append(self._calls.get())
            for alone, calls in groupby(filter(None, waiting), lambda call: call.alone):
                for batch in ([call] for call in calls) if alone else [list(calls)]:
                    self._perform(batch)
                    with suppress(RuntimeError):  # The loop is closed.
                        self._loop.call_soon_threadsafe(_resolve, batch)
            if None in waiting:
                return self._disconnect()

    def _perform(self, batch: list[QueuedQuery]) -> None:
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
            if len(batch) == 1:
                batch[0].error = self._explained(error)
                return
            for call in batch:  # Run each by itself, so that one bad query fails no other.
                self._perform([call])

    def _scrub(self, db: Db, asked_after: int) -> None:
        """One that began after it was asked for will do, so many deletes share a rewrite."""
        if self._last_scrub > asked_after:
            return
        self._scrubs += 1
        db.execute("VACUUM")
        ((blocked, _, _),) = db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if blocked:
            raise sqlite3.OperationalError("another program reads it, so its log can't be erased")
        self._last_scrub = self._scrubs

    def _explained(self, error: Exception) -> Exception:
        if type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):
            explained = StoreError(f"the store {self._folder.store} can't be used: {error}")
            explained.__cause__ = error
            return explained
        return error

    def _disconnect(self) -> None:
        if self._db:
            with suppress(OSError, sqlite3.Error):
                self._db.close()
                self._folder.record_clean_close()
        self._folder.unlock()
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
