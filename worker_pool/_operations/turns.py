"""The operations on turns."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any

from worker_pool import Progress, Reply, Session, Turn
from worker_pool._operations import requests, responses
from worker_pool._operations.errors import ApiError, invalid_field
from worker_pool._operations.methods import known_turn, method, open_turn_ids, session_of
from worker_pool._operations.table import SESSION, TURN, Backend, fields_of, operation


@contextmanager
def _needs_a_prompt(backend: Backend, request: Any) -> Iterator[None]:
    if not (request.prompt or request.files):
        raise invalid_field("prompt", "is required")
    if len(request.prompt) > (most := backend.pool.limits.max_prompt_chars):
        problem = f"prompt is longer than max_prompt_chars ({most:,})"
        raise ApiError("too_large", problem, field="prompt")
    yield


method(
    Session.submit,
    f"POST {SESSION}/turns",
    guard=_needs_a_prompt,
    effect="prompt",
    creates=True,
    retires=False,
    retry="at_home",
)
method(
    Session.command,
    f"POST {SESSION}/command",
    effect="prompt",
    creates=True,
    retires=False,
    retry="at_home",
)
method(
    Session.commands,
    f"POST {SESSION}/commands",
    effect="change",
    creates=True,
    retires=False,
    retry="safe",
)
method(
    Session.compact,
    f"POST {SESSION}/compact",
    effect="prompt",
    creates=True,
    retires=False,
    retry="at_home",
)
method(
    Session.interrupt,
    f"POST {SESSION}/interrupt",
    effect="change",
    creates=False,
    retires=False,
    retry="never",
)
method(
    Turn.deliveries,
    f"GET {TURN}/deliveries",
    name="get_deliveries",
    effect="poll",
    creates=False,
    retires=False,
    retry="safe",
)
method(
    Turn.steps,
    f"GET {TURN}/steps",
    name="get_steps",
    effect="read",
    creates=False,
    retires=False,
    retry="safe",
)
method(
    Turn.cancel, f"POST {TURN}/cancel", effect="change", creates=False, retires=False, retry="safe"
)


@operation(f"GET {SESSION}/turns", effect="read", creates=False, retires=False, retry="safe")
async def list_turns(backend: Backend, request: requests.ListTurns) -> responses.TurnList:
    """List a session's newest turns, oldest first. `before` is the id that ends the page."""
    session = session_of(backend, request)
    turns, open_ids = await session.turns(**fields_of(request)), await open_turn_ids(session)
    return responses.TurnList([responses.TurnSummary(one.id, one.id in open_ids) for one in turns])


@operation(f"GET {TURN}", effect="poll", creates=False, retires=False, retry="safe")
async def get_reply(
    backend: Backend, request: requests.GetReply
) -> Reply | responses.UnfinishedTurn:
    """Get a turn's reply, if the turn has ended. With `wait`, wait for it."""
    if not request.wait and request.turn_id in await open_turn_ids(session_of(backend, request)):
        return responses.UnfinishedTurn(request.turn_id)
    return await (await known_turn(backend, request))


@operation(f"GET {TURN}/stream", effect="read", creates=False, retires=False, retry="safe")
async def stream_turn(
    backend: Backend, request: requests.TurnRequest
) -> AsyncIterator[Progress | Reply]:
    """Follow a turn's progress, beginning with its text so far and ending with its reply."""
    turn = await known_turn(backend, request)

    async def progress_and_reply() -> AsyncIterator[Progress | Reply]:
        async for progress in turn.stream():
            yield progress
        yield await turn

    return progress_and_reply()
