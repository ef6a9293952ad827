"""The operations on turns."""

from collections.abc import AsyncIterator

from worker_pool import InvalidRequest, Progress, Reply, Session, Turn
from worker_pool.control import _requests as requests
from worker_pool.control import _responses as responses
from worker_pool.control._errors import ApiError, invalid_field
from worker_pool.control._operations.table import (
    Backend,
    fields_of,
    files_of,
    operation,
    session_of,
)
from worker_pool.control._responses import Done


@operation()
async def submit(backend: Backend, request: requests.Submit) -> Reply | responses.UnfinishedTurn:
    """Store a prompt. A `turn_id` that the session has seen returns that turn and runs nothing."""
    if request.prompt is None and not request.files:
        raise invalid_field("prompt", "is required")
    if len(request.prompt or "") > (most := backend.pool.limits.max_prompt_chars):
        problem = f"prompt is longer than max_prompt_chars ({most:,})"
        raise ApiError("too_large", problem, field="prompt")
    turn = await session_of(backend, request).submit(
        request.prompt or "",
        files=files_of(backend, request.files),
        when_busy=request.when_busy,
        not_before=request.not_before,
        turn_id=request.turn_id,
        metadata=request.metadata,
        proactive=request.proactive,
    )
    return await turn if request.wait else responses.UnfinishedTurn(turn.id)


@operation()
async def compact(
    backend: Backend, request: requests.CompactSession
) -> Reply | responses.UnfinishedTurn:
    """Queue a turn in which the CLI compacts its context."""
    turn = await session_of(backend, request).compact(request.focus)
    return await turn if request.wait else responses.UnfinishedTurn(turn.id)


@operation(read_only=True)
async def list_turns(backend: Backend, request: requests.ListTurns) -> responses.TurnList:
    """List a session's newest turns, oldest first. `before` is the id that ends the page."""
    session = session_of(backend, request)
    turns, open_ids = await session.turns(**fields_of(request)), await _open_turn_ids(session)
    return responses.TurnList([responses.TurnSummary(one.id, one.id in open_ids) for one in turns])


@operation(read_only=True)
async def get_reply(
    backend: Backend, request: requests.GetReply
) -> Reply | responses.UnfinishedTurn:
    """Get a turn's reply, if the turn has ended. With `wait`, wait for it."""
    if not request.wait and request.turn_id in await _open_turn_ids(session_of(backend, request)):
        return responses.UnfinishedTurn(request.turn_id)
    return await (await _known_turn(backend, request))


@operation(read_only=True)
async def stream_turn(
    backend: Backend, request: requests.TurnRequest
) -> AsyncIterator[Progress | Reply]:
    """Follow a turn's progress, beginning with its text so far and ending with its reply."""
    turn = await _known_turn(backend, request)

    async def progress_and_reply() -> AsyncIterator[Progress | Reply]:
        async for progress in turn.stream():
            yield progress
        yield await turn

    return progress_and_reply()


@operation(read_only=True)
async def get_deliveries(backend: Backend, request: requests.TurnRequest) -> responses.Deliveries:
    """Wait until a turn's messages have settled, and return what became of each."""
    return responses.Deliveries(await (await _known_turn(backend, request)).deliveries())


@operation()
async def cancel(backend: Backend, request: requests.TurnRequest) -> Done:
    """End this turn, whether it waits or runs. A turn that has ended keeps its outcome."""
    await (await _known_turn(backend, request)).cancel()
    return Done()


@operation()
async def interrupt(backend: Backend, request: requests.InterruptSession) -> Done:
    """Stop the running turn, and with `queued` the turns behind it."""
    await session_of(backend, request).interrupt(queued=request.queued)
    return Done()


async def _open_turn_ids(session: Session) -> set[str]:
    return {turn.id for turn in await session.turns(open_only=True)}


async def _known_turn(backend: Backend, request: requests.TurnRequest) -> Turn:
    session = session_of(backend, request)
    turn = session.turn(request.turn_id)
    if turn.id not in await _open_turn_ids(session):
        try:
            await turn
        except InvalidRequest as error:
            raise ApiError("turn_not_found", str(error)) from None
    return turn
