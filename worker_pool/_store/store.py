"""Runs the store's queries on one thread, and commits those that wait together as a group."""

import asyncio
import logging
import queue
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from worker_pool._errors import PoolClosed, StoreError
from worker_pool._store import shrinking
from worker_pool._store.checkpoints import Checkpointer
from worker_pool._store.connection import connect
from worker_pool._store.folder import Folder
from worker_pool._store.reserve import NO_ROOM, Reserve, is_disk_full

log = logging.getLogger("worker_pool")

P = ParamSpec("P")
T = TypeVar("T")
Db = sqlite3.Connection

MAX_BATCH = 64
RETRY_S = 0.25
ROWS_PER_DELETE = 200
TIGHT_STEP = 8
"""On a full disk one commit deletes this many rows, or moves this many pages."""


@dataclass
class QueuedQuery:
    query: Callable[[Db], Any]
    future: "asyncio.Future[Any] | None" = None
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
        self._being_deleted: list[int] = []
        self.snapshot_lock = asyncio.Lock()
        """Hold this while reading through a second connection, which would block `scrub`."""

    async def lock_folder(self) -> None:
        """Call this first, and then `open`."""
        self._thread.start()
        await self._submit(lambda _: self.folder.lock(), alone=True)

    async def open(self) -> None:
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

    @contextmanager
    def deleting(self, session: int) -> Iterator[None]:
        """In the block, writes may use the part of the reserve that is kept for a delete."""
        self._being_deleted.append(session)
        try:
            yield
        finally:
            self._being_deleted.remove(session)

    def is_deleting(self, session: int) -> bool:
        return session in self._being_deleted

    async def delete_rows(self, session: int, delete: Callable[[Db, int, int], bool]) -> None:
        """Run `delete(db, session, most_rows)` while it says that rows are left, and shrink."""

        def step(db: Db) -> bool:
            has_more = delete(db, session, ROWS_PER_DELETE)
            shrinking.shrink(db)
            return has_more

        def tight_step(db: Db) -> bool:
            return self._delete_without_room(db, lambda _: delete(db, session, TIGHT_STEP))

        with self.deleting(session):
            has_more = True
            while has_more:
                try:
                    has_more = await self.run(step)
                except StoreError:
                    has_more = await self._submit(tight_step, alone=True)

    async def scrub(self) -> None:
        """Erase the last traces of deleted rows, in a time that the store's size doesn't affect."""
        async with self.snapshot_lock:
            await self._submit(self._scrub, alone=True)

    def _submit(self, query: Callable[[Db], T], *, alone: bool = False) -> "asyncio.Future[T]":
        if self._closed:
            raise PoolClosed("the pool is closed")
        future: asyncio.Future[T] = self._loop.create_future()
        self._calls.put(QueuedQuery(query, future, alone))
        return future

    # The methods below run on the store's thread.

    def _connect(self) -> None:
        self._reserve = Reserve(self.folder.reserve)
        self._db = connect(self.folder)
        self._reserve.guard(self._db)
        self._checkpointer = Checkpointer(self._db, self.folder.store)
        with suppress(sqlite3.OperationalError, OSError, StoreError):
            self._scrub(self._db)  # The last host may have been killed during a `delete`.
        self._reserve.refill()

    def _scrub(self, db: Db) -> None:
        assert self._checkpointer and self._reserve
        self._shrink_in_steps(db)
        self._checkpointer.erase_log()
        if shrinking.rewrite_if_due(db, self.folder, self._reserve):
            self._checkpointer.erase_log()
        self._reserve.refill()

    def _delete_without_room(self, db: Db, delete: Callable[[Db], bool]) -> bool:
        """Zeroing a row takes its size in the log, so this leaves the row's pages as they are.

        Shrinking then overwrites or cuts off each of them, before another query can reuse one.
        """
        db.execute(f"PRAGMA secure_delete = {'FAST' if shrinking.can_shrink(db) else 'ON'}")
        try:
            has_more = self._commit(delete)
        finally:
            db.execute("PRAGMA secure_delete = ON")
        self._shrink_in_steps(db)
        return has_more

    def _shrink_in_steps(self, db: Db) -> None:
        while shrinking.free_pages(db) and shrinking.can_shrink(db):
            self._commit(lambda _: shrinking.shrink(db, TIGHT_STEP))

    def _commit(self, query: Callable[[Db], T]) -> T:
        """Run one transaction of a query that runs alone."""
        self._perform([call := QueuedQuery(query)])
        if call.error:
            raise call.error
        return cast(T, call.result)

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
        for _ in self._make_room() if error and is_disk_full(error) else ():
            if not ((error := self._attempt(batch)) and is_disk_full(error)):
                break
        if error:
            batch[0].error = self._explained(error)

    def _make_room(self) -> Iterator[None]:
        """Free some more space at each step: first the log's, and then the reserve's."""
        if self._checkpointer and self._reserve:
            with suppress(OSError, sqlite3.Error):
                self._checkpointer.erase_log()
            yield
            while self._reserve.release(for_delete=bool(self._being_deleted)):
                yield

    def _attempt(self, batch: list[QueuedQuery]) -> Exception | None:
        db: Any = self._db
        changes = db and db.total_changes
        try:
            if not batch[0].alone:
                db.execute("BEGIN")
            for call in batch:
                call.result = call.query(db)
            if self._checkpointer and not batch[0].alone:
                has_written = db.total_changes != changes
                with self._checkpointer.committing() if has_written else nullcontext():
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

    def _explained(self, error: Exception) -> Exception:
        if (
            type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError)
            or isinstance(error, OSError)
            or str(error) == NO_ROOM
        ):
            explained = StoreError(f"the store {self.folder.store} can't be used: {error}")
            explained.__cause__ = error
            return explained
        return error

    def _disconnect(self) -> None:
        if self._reserve:
            self._reserve.shrink_to(self._reserve.floor_bytes)
        if self._checkpointer:
            with suppress(OSError, sqlite3.Error):
                self._checkpointer.erase_log()  # Closing would run one that zeroes nothing.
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
        if call.future is None or call.future.done():
            continue
        if call.error:
            call.future.set_exception(call.error)
        else:
            call.future.set_result(call.result)
