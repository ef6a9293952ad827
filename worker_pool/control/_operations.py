"""The control API as a table of typed operations. Nothing here knows of a transport.

Each operation takes a request and makes about one call of the pool's public API. Its annotations
are its request and result types, and its docstring is its description in the OpenAPI document.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from worker_pool import (
    Allow,
    Deny,
    Event,
    InvalidRequest,
    Pool,
    PoolError,
    Progress,
    Reply,
    Session,
    SessionInfo,
    SuspendResult,
    Turn,
)
from worker_pool.control import _requests as requests
from worker_pool.control import _responses as responses
from worker_pool.control._approvals import ApprovalQueue
from worker_pool.control._errors import ApiError, invalid_field
from worker_pool.control._outbox import Outbox
from worker_pool.control._responses import Done

F = TypeVar("F", bound=Callable[..., Any])

FILE_CHUNK_BYTES = 512 * 1024


@dataclass(frozen=True)
class Backend:
    """What the operations act on."""

    pool: Pool
    outbox: Outbox | None = None
    approvals: ApprovalQueue | None = None


@dataclass(frozen=True)
class Operation:
    """One row of the table. If `is_stream`, `run` returns an async iterator of `result`."""

    name: str
    run: Callable[[Backend, Any], Any]
    request: type[requests.Request]
    result: Any
    read_only: bool
    is_stream: bool


OPERATIONS: dict[str, Operation] = {}


def operation(*, read_only: bool = False) -> Callable[[F], F]:
    """Add a function to the table, under its own name."""

    def register(run: F) -> F:
        hints = get_type_hints(run)
        is_stream = get_origin(hints["return"]) is AsyncIterator
        result = get_args(hints["return"])[0] if is_stream else hints["return"]
        name = run.__name__
        OPERATIONS[name] = Operation(name, run, hints["request"], result, read_only, is_stream)
        return run

    return register


# The pool.


@operation(read_only=True)
async def list_sessions(backend: Backend, request: requests.ListSessions) -> responses.SessionList:
    """List the sessions, oldest first."""
    return responses.SessionList(await backend.pool.sessions(**_fields(request)))


@operation()
async def suspend_all(backend: Backend, request: requests.SuspendAll) -> responses.SuspendResults:
    """Ask every session to suspend. A busy one finishes its turn first."""
    return responses.SuspendResults(await backend.pool.suspend_all(**_fields(request)))


@operation()
async def sweep(backend: Backend, request: requests.Request) -> responses.SuspendResults:
    """Suspend the sessions that are idle now."""
    return responses.SuspendResults(await backend.pool.sweep())


@operation(read_only=True)
async def events(backend: Backend, request: requests.Request) -> AsyncIterator[Event]:
    """Follow the pool's events from now on."""
    return backend.pool.events()


# Turns.


@operation()
async def submit(backend: Backend, request: requests.Submit) -> Reply | responses.OpenTurn:
    """Store a prompt. A `turn_id` that the session has seen returns that turn and runs nothing."""
    if len(request.prompt) > (most := backend.pool.limits.max_prompt_chars):
        problem = f"prompt is longer than max_prompt_chars ({most:,})"
        raise ApiError("too_large", problem, field="prompt")
    turn = await _session(backend, request).submit(
        request.prompt,
        turn_id=request.turn_id,
        metadata=request.metadata,
        proactive=request.proactive,
    )
    return await turn if request.wait else responses.OpenTurn(turn.id)


@operation(read_only=True)
async def list_turns(backend: Backend, request: requests.ListTurns) -> responses.TurnList:
    """List a session's newest turns, oldest first."""
    session = _session(backend, request)
    turns, open_ids = await session.turns(**_fields(request)), await _open_turn_ids(session)
    return responses.TurnList([responses.TurnSummary(one.id, one.id in open_ids) for one in turns])


@operation(read_only=True)
async def get_reply(backend: Backend, request: requests.GetReply) -> Reply | responses.OpenTurn:
    """Get a turn's reply, if the turn has ended. With `wait`, wait for it."""
    if not request.wait and request.turn_id in await _open_turn_ids(_session(backend, request)):
        return responses.OpenTurn(request.turn_id)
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
async def interrupt(backend: Backend, request: requests.Interrupt) -> Done:
    """Stop the running turn, and with `queued` the turns behind it."""
    await _session(backend, request).interrupt(queued=request.queued)
    return Done()


# A session and its worker.


@operation(read_only=True)
async def get_session(backend: Backend, request: requests.SessionRequest) -> SessionInfo:
    """Describe an open session."""
    if info := await _session(backend, request).info():
        return info
    raise ApiError("session_not_active", "there is no open session with this id")


@operation()
async def wake(backend: Backend, request: requests.CreatingRequest) -> Done:
    """Start the session's worker, and wait until it is ready."""
    await _session(backend, request).wake()
    return Done()


@operation()
async def suspend(backend: Backend, request: requests.Suspend) -> SuspendResult:
    """Retire the session's worker: now if it is idle, and otherwise after its turn."""
    return await _session(backend, request).suspend(**_fields(request))


@operation(read_only=True)
async def wait_dormant(
    backend: Backend, request: requests.SessionRequest
) -> responses.LastRetirement:
    """Wait until the session's worker has exited, and return how it did."""
    return responses.LastRetirement(await _session(backend, request).wait_dormant())


@operation()
async def configure(backend: Backend, request: requests.Configure) -> Done:
    """Replace the session's options. Its next prompt runs in a new process."""
    await _session(backend, request).configure(request.options)
    return Done()


@operation()
async def adopt(backend: Backend, request: requests.Adopt) -> Done:
    """Make a session of the Claude Code that a person runs in a tmux pane."""
    await backend.pool.adopt(request.id, **_fields(request))
    return Done()


@operation()
async def close(backend: Backend, request: requests.SessionRequest) -> Done:
    """End the conversation, and keep its history."""
    await _session(backend, request).close()
    return Done()


@operation()
async def delete(backend: Backend, request: requests.SessionRequest) -> Done:
    """End the conversation, and erase everything that is stored of it."""
    await _session(backend, request).delete()
    return Done()


# Messages.


@operation(read_only=True)
async def get_history(backend: Backend, request: requests.ListHistory) -> responses.History:
    """List the newest prompts and sent messages, oldest first."""
    return responses.History(await _session(backend, request).history(**_fields(request)))


@operation()
async def send(backend: Backend, request: requests.Send) -> responses.Deliveries:
    """Send a message, and wait until it has settled."""
    session = _session(backend, request)
    return responses.Deliveries(
        await session.send(request.text, interim=request.interim, final=request.final)
    )


@operation()
async def resend(backend: Backend, request: requests.MessageRequest) -> responses.Deliveries:
    """Try again to send a message that was not sent."""
    return responses.Deliveries(await _session(backend, request).resend(request.handle))


@operation()
async def edit(backend: Backend, request: requests.Edit) -> Done:
    """Change the text of a sent message."""
    return await _through_sink(_session(backend, request).edit(request.handle, request.text))


@operation()
async def recall(backend: Backend, request: requests.MessageRequest) -> Done:
    """Take back a sent message."""
    return await _through_sink(_session(backend, request).recall(request.handle))


@operation()
async def transfer(backend: Backend, request: requests.Transfer) -> Done:
    """Move the session to another route."""
    async with _session(backend, request).transfer(request.route):
        return Done()


# The outbox and the approvals.


@operation()
async def take(backend: Backend, request: requests.Take) -> responses.ItemList:
    """Lease up to `limit` items from the outbox, waiting up to `wait_s` for the first."""
    return responses.ItemList(await _outbox(backend).take(**_fields(request)))


@operation()
async def ack(backend: Backend, request: requests.Ack) -> Done:
    """Report what became of an item. A receipt that is used up or unknown is ignored."""
    _outbox(backend).ack(**_fields(request))
    return Done()


@operation()
async def configure_outbox(backend: Backend, request: requests.ConfigureOutbox) -> Done:
    """Set how texts are split for the chat platform, until the pool's process ends."""
    _outbox(backend).configure(**_fields(request))
    return Done()


@operation(read_only=True)
async def read_file(backend: Backend, request: requests.ReadFile) -> responses.FileChunk:
    """Download the file of a `send_file` item, while its lease lasts."""
    if file := _outbox(backend).file(request.receipt):
        data = await asyncio.to_thread(_read_chunk, Path(file.path), request.offset)
        return responses.FileChunk(data, file.size)
    raise ApiError("not_found", "no file is leased under this receipt")


@operation(read_only=True)
async def list_approvals(
    backend: Backend, request: requests.ListApprovals
) -> responses.ApprovalList:
    """List the requests that wait for an answer, waiting up to `wait_s` if there are none."""
    return responses.ApprovalList(await _approvals(backend).waiting(**_fields(request)))


@operation()
async def answer_approval(backend: Backend, request: requests.AnswerApproval) -> Done:
    """Allow or deny a request, or answer its questions."""
    answer: bool | Allow | Deny
    if request.allow:
        answer = Allow(answers=request.answers, remember=request.remember)
    elif request.remember:
        raise invalid_field("remember", "needs allow to be true: a denial is never remembered")
    else:
        answer = Deny(request.reason) if request.reason else False
    if not _approvals(backend).answer(request.id, answer):
        raise ApiError("approval_not_found", "this request was answered or withdrawn already")
    return Done()


def _fields(request: requests.Request) -> dict[str, Any]:
    """Return the request's fields, except the session id, as keyword arguments."""
    return {name: getattr(request, name) for name in request.__struct_fields__ if name != "id"}


def _session(backend: Backend, request: requests.SessionRequest | requests.Suspend) -> Session:
    if not isinstance(request, requests.CreatingRequest):
        return backend.pool.session(request.id)
    return backend.pool.session(
        request.id,
        agent=request.agent,
        cwd=request.cwd,
        route=request.route,
        options=request.options,
    )


async def _open_turn_ids(session: Session) -> set[str]:
    return {turn.id for turn in await session.turns(open_only=True)}


async def _known_turn(backend: Backend, request: requests.TurnRequest) -> Turn:
    session = _session(backend, request)
    turn = session.turn(request.turn_id)
    if turn.id not in await _open_turn_ids(session):
        try:
            await turn
        except InvalidRequest as error:
            raise ApiError("turn_not_found", str(error)) from None
    return turn


async def _through_sink(call: Awaitable[None]) -> Done:
    try:
        await call
    except PoolError:
        raise
    except Exception as error:
        # The exception's text is left out, since it may hold the platform's secrets.
        raise ApiError("sink_failed", f"the sink failed with {type(error).__name__}") from None
    return Done()


def _outbox(backend: Backend) -> Outbox:
    if backend.outbox is None:
        raise ApiError("not_found", "this pool serves no outbox: start `serve` with --outbox")
    return backend.outbox


def _approvals(backend: Backend) -> ApprovalQueue:
    if backend.approvals is None:
        raise ApiError("not_found", "this pool serves no approvals: start `serve` with --approvals")
    return backend.approvals


def _read_chunk(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(FILE_CHUNK_BYTES)
