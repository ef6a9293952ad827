"""The operations on the whole pool."""

from collections.abc import AsyncIterator
from datetime import timedelta

from worker_pool import Event
from worker_pool.control import _requests as requests
from worker_pool.control import _responses as responses
from worker_pool.control._operations.table import Backend, fields_of, operation
from worker_pool.control._responses import Done


@operation(read_only=True)
async def list_sessions(backend: Backend, request: requests.ListSessions) -> responses.SessionList:
    """List the sessions, oldest first. `after` is the last id of the previous page."""
    return responses.SessionList(await backend.pool.sessions(**fields_of(request)))


@operation(read_only=True)
async def count_sessions(backend: Backend, request: requests.ApiRequest) -> responses.SessionCount:
    """Count the open sessions, without reading any."""
    return responses.SessionCount(await backend.pool.count_sessions())


@operation()
async def suspend_all(backend: Backend, request: requests.SuspendAll) -> responses.SuspendResults:
    """Ask every session to suspend. A busy one finishes its turn first."""
    return responses.SuspendResults(await backend.pool.suspend_all(**fields_of(request)))


@operation()
async def sweep(backend: Backend, request: requests.ApiRequest) -> responses.SuspendResults:
    """Suspend the sessions that are idle now."""
    return responses.SuspendResults(await backend.pool.sweep())


@operation()
async def drain(backend: Backend, request: requests.ApiRequest) -> Done:
    """Stop starting turns, and wait until the running turns and sends are done."""
    await backend.pool.drain()
    return Done()


@operation()
async def import_session(backend: Backend, request: requests.Import) -> responses.Imported:
    """Make a session from an archive on the pool's machine."""
    session = await backend.pool.import_session(
        request.path, id=request.id, cwd=request.cwd, stale=request.stale
    )
    return responses.Imported(session.id)


@operation()
async def backup(backend: Backend, request: requests.Backup) -> Done:
    """Write a state folder that opens by itself, on the pool's machine."""
    await backend.pool.backup(request.folder)
    return Done()


@operation()
async def purge(backend: Backend, request: requests.Purge) -> responses.Purged:
    """Delete every session that is at rest and has been inactive for `inactive_for_s`."""
    inactive_for = timedelta(seconds=request.inactive_for_s)
    ids = await backend.pool.purge(inactive_for=inactive_for, dry_run=request.dry_run)
    return responses.Purged(ids)


@operation(read_only=True)
async def events(backend: Backend, request: requests.ApiRequest) -> AsyncIterator[Event]:
    """Follow the pool's events from now on."""
    return backend.pool.events()
