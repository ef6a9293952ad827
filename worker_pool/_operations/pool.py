"""The operations on the whole pool."""

from collections.abc import AsyncIterator
from datetime import timedelta

from worker_pool import Event
from worker_pool._operations import requests, responses
from worker_pool._operations.responses import Done
from worker_pool._operations.table import Backend, fields_of, operation


@operation("GET /api/sessions", effect="read", creates=False, retires=False, retry="safe")
async def list_sessions(backend: Backend, request: requests.ListSessions) -> responses.SessionList:
    """List the sessions, oldest first. `after` is the last id of the previous page."""
    return responses.SessionList(await backend.pool.sessions(**fields_of(request)))


@operation("GET /api/session-count", effect="read", creates=False, retires=False, retry="safe")
async def count_sessions(backend: Backend, request: requests.ApiRequest) -> responses.SessionCount:
    """Count the open sessions, without reading any."""
    return responses.SessionCount(await backend.pool.count_sessions())


@operation("GET /api/open-requests", effect="read", creates=False, retires=False, retry="safe")
async def open_requests(backend: Backend, request: requests.ApiRequest) -> responses.ApprovalList:
    """List the requests that wait for an answer now, whoever the pool's approver is."""
    return responses.ApprovalList(await backend.pool.approvals())


@operation("POST /api/suspend-all", effect="upkeep", creates=False, retires=False, retry="safe")
async def suspend_all(backend: Backend, request: requests.SuspendAll) -> responses.SuspendResults:
    """Ask every session to suspend. A busy one finishes its turn first."""
    return responses.SuspendResults(await backend.pool.suspend_all(**fields_of(request)))


@operation(
    "POST /api/host-overload/sweep", effect="upkeep", creates=False, retires=False, retry="safe"
)
async def sweep(backend: Backend, request: requests.ApiRequest) -> responses.SuspendResults:
    """Suspend the sessions that are idle now."""
    return responses.SuspendResults(await backend.pool.sweep())


@operation("POST /api/drain", effect="change", creates=False, retires=False, retry="safe")
async def drain(backend: Backend, request: requests.ApiRequest) -> Done:
    """Stop starting turns, and wait until the running turns and sends are done."""
    await backend.pool.drain()
    return Done()


@operation("POST /api/import", effect="change", creates=True, retires=False, retry="never")
async def import_session(backend: Backend, request: requests.Import) -> responses.Imported:
    """Make a session from an archive on the pool's machine."""
    session = await backend.pool.import_session(
        request.path, id=request.id, cwd=request.cwd, stale=request.stale
    )
    return responses.Imported(session.id)


@operation("POST /api/backup", effect="upkeep", creates=False, retires=False, retry="never")
async def backup(backend: Backend, request: requests.Backup) -> Done:
    """Write a state folder that opens by itself, on the pool's machine."""
    await backend.pool.backup(request.folder)
    return Done()


@operation("POST /api/purge", effect="change", creates=False, retires=False, retry="never")
async def purge(backend: Backend, request: requests.Purge) -> responses.Purged:
    """Delete every session that is at rest and has been inactive for `inactive_for_s`."""
    inactive_for = timedelta(seconds=request.inactive_for_s)
    ids = await backend.pool.purge(inactive_for=inactive_for, dry_run=request.dry_run)
    return responses.Purged(ids)


@operation("GET /api/events", effect="read", creates=False, retires=False, retry="safe")
async def events(backend: Backend, request: requests.ApiRequest) -> AsyncIterator[Event]:
    """Follow the pool's events from now on."""
    return backend.pool.events()
