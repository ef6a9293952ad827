"""One session's approvals and calls of host tools, from when the CLI asks until each has ended.

A request ends once, by the first of these: an answer, its expiry, a post that failed, and its
withdrawal. An answer is on disk before the worker gets it. The worker asks the next host again for
what it still waits for, under the same id, and then gets the stored answer if there is one.

A call is stored just before its function begins. So the next host runs one that is not stored, and
never one that is. Its answer is stored as the worker gets it, since nobody else is told of it.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from worker_pool._approvals import (
    Allow,
    ApprovalRequest,
    AskUser,
    Decision,
    Deny,
    LeaveOpen,
    check_decision,
    consult,
)
from worker_pool._core.inputs import ApproverAnswered
from worker_pool._delivery import approvals
from worker_pool._delivery.sender import OutboxSender
from worker_pool._errors import PoolError, StoreError
from worker_pool._events import ToolCalled
from worker_pool._host.context import PoolContext
from worker_pool._host.runtime.live_turn import LiveTurn
from worker_pool._host.runtime.stored_session import StoredSession
from worker_pool._host.runtime.tools import SessionTools
from worker_pool._ipc.protocol import NOBODY_ANSWERED, NOBODY_ASKED, ApprovalAsked
from worker_pool._records import replace
from worker_pool._store import requests
from worker_pool._store.requests import RequestRow
from worker_pool._store.values import from_json
from worker_pool._tasks import Changes, Timer
from worker_pool._tools import ToolContext, ToolError

log = logging.getLogger("worker_pool")

DOUBT_S = 5
"""For this long, callers wait to learn whether an earlier host's request still has its worker."""
MAX_ANSWERS = 1000
"""A worker asks again only for the latest requests, so a long turn's older answers are dropped."""
OUTCOME_UNKNOWN = approvals.answer_json(False)
TIMED_OUT = "The tool gave no answer in time, so it was cancelled. Its outcome is unknown."
NEVER_BEGUN = "The call could not begin, so nothing was run."


class Asker(Protocol):
    """The session's machine, which knows what its worker waits for."""

    def awaits_answer(self, id: str) -> bool: ...
    def is_detaching(self) -> bool: ...
    def on_answer(self, answer: ApproverAnswered) -> None: ...
    async def catch_up(self) -> None: ...


@dataclass(eq=False)
class _Open:
    row: RequestRow
    is_inherited: bool = False
    """True if an earlier host stored it."""
    is_asked: bool = False
    """True once the worker has asked this host."""
    is_decided: bool = False
    """True while its answer is being stored."""
    has_begun: bool = False
    """True for a call whose function this host runs."""
    approver: "asyncio.Task[None] | None" = None
    """The task that asks the approver, or runs the tool."""
    expiry: Timer = field(init=False)

    @property
    def is_call(self) -> bool:
        return self.row.content_json == approvals.TOOL_CALL


class SessionRequests:
    def __init__(
        self, context: PoolContext, stored: StoredSession, sender: OutboxSender, asker: Asker
    ) -> None:
        self._context, self._stored, self._sender, self._asker = context, stored, sender, asker
        self.tools = SessionTools(context)
        self._open: dict[str, _Open] = {}
        self._answers: dict[str, str] = {}
        """The answers to the requests that have ended, until no worker can ask for them again."""
        self._has_heard_worker = True
        """False until an earlier host's worker has said what it still waits for, or is gone."""
        self._changes = Changes()
        self._doubt_ends_at = 0.0
        sender.on_request_not_shown = partial(self._deny, reason=NOBODY_ASKED)

    # What the session's machine reports.

    def inherit(self, rows: Iterable[RequestRow]) -> None:
        self._doubt_ends_at, self._has_heard_worker = time.monotonic() + DOUBT_S, False
        for row in rows:
            if row.answer_json is not None:
                self._answers[row.id] = row.answer_json
            if not row.has_ended:
                request = self._add(_Open(row, is_inherited=True))
                if row.answer_json is not None or request.is_call:
                    self._end(request, row.answer_json or OUTCOME_UNKNOWN)
                elif row.expires_at <= time.time():
                    self._expire(request)

    def ask(self, asked: ApprovalAsked, turn: LiveTurn | None) -> None:
        if asked.id in self._answers:
            answer = approvals.to_answer(asked.id, self._answers[asked.id])
            asyncio.get_running_loop().call_soon(self._asker.on_answer, answer)
            return
        if asked.is_call:
            ends_at = time.time() + self._context.limits.tool_timeout_s
            asked = replace(asked, expires_at=min(asked.expires_at, ends_at))
        request = self._open.get(asked.id) or self._add(_Open(_new_row(asked, turn)))
        if not (request.is_asked or request.is_decided):
            work = self._run(request, asked, turn) if asked.is_call else self._put(request)
            request.approver = self._context.tasks.spawn(work)
        request.is_asked = True
        self._changes.notify()

    def withdraw(self, id: str, *, allowed: bool = False) -> None:
        """End a request whose worker needs no answer from here."""
        if request := self._open.get(id):
            if request.row.expires_at <= time.time():
                self._log_expiry(request)
            self._end(request, approvals.answer_json(allowed))

    def withdraw_unasked(self) -> None:
        """End what an earlier host left, now that the worker has asked for all that it wants."""
        self._has_heard_worker = True
        self._changes.notify()
        for request in [*self._open.values()]:
            if not request.is_asked:
                self.withdraw(request.row.id)

    def forget_ended(self) -> None:
        """Call this between turns, when the worker has had every answer."""
        if self._answers and self._has_heard_worker:
            self._answers.clear()
            self._write(requests.forget_ended, set(self._open), for_sink=True)

    def on_worker_gone(self) -> None:
        self.withdraw_unasked()
        self.forget_ended()

    def abandon(self) -> None:
        """Leave the open requests to the next pool."""
        for request in self._open.values():
            request.expiry.set(None)

    # What the pool's callers ask.

    def has(self, id: str) -> bool:
        return id in self._open and not self._open[id].is_call

    @property
    def runs_a_tool(self) -> bool:
        return any(one.has_begun for one in self._open.values())

    async def settle_doubts(self) -> None:
        """Wait until each inherited request has been asked again or has ended, within reason."""
        await self._while_in_doubt(lambda: all(one.is_asked for one in self._open.values()))

    async def hear_worker(self) -> None:
        """Wait until an earlier host's worker has said which turn it is in, within reason."""
        await self._while_in_doubt(lambda: self._has_heard_worker)

    def still_open(self) -> list[tuple[float, ApprovalRequest]]:
        """Return each open request, with the time when it was made."""
        undecided = (one for one in self._open.values() if not (one.is_decided or one.is_call))
        return [(one.row.asked_at, self._public(one)) for one in undecided]

    async def answer(self, id: str, decision: Decision) -> bool:
        await self.settle_doubts()
        if (request := self._open.get(id)) is None or request.is_decided:
            return False
        check_decision(decision, self._public(request).questions)
        is_first = await self._decide(request, decision)
        if is_first and isinstance(decision, Allow) and decision.remember:
            with suppress(PoolError):  # The answer counts, even if it can't be remembered yet.
                await self._asker.catch_up()
        return is_first

    async def _while_in_doubt(self, is_settled: Callable[[], bool]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._doubt_ends_at - time.monotonic()):
                await self._changes.until(is_settled)

    async def _put(self, request: _Open) -> None:
        """Store the request, and put it to the approver or to the sink."""
        context, row = self._context, request.row
        if not request.is_inherited:
            await self._write(requests.add, row)
        decision: Decision | AskUser = AskUser()
        if context.approver:
            decision = await consult(context.approver, self._public(request))
        request.approver = None
        if not isinstance(decision, AskUser):
            await self._decide(request, decision)
            return
        is_queued = False
        if context.sink_client.takes_approvals:
            is_queued = await self._write(requests.queue_for_sink, row.id, for_sink=True)
            self._sender.hurry()
        if not (is_queued or isinstance(decision, LeaveOpen)):
            log.warning("session %r: denied, as no sink can post a request", self._stored.row.id)
            self._deny(row.id, NOBODY_ASKED)

    async def _run(self, request: _Open, call: ApprovalAsked, turn: LiveTurn | None) -> None:
        row, session = request.row, self._stored.row

        async def record_begun() -> None:
            if self._asker.is_detaching():
                await asyncio.Future()  # The worker keeps the call for the next host.
            request.has_begun = True
            if not await self._write(requests.add, row):
                raise ToolError(NEVER_BEGUN)

        metadata = from_json(row.metadata_json)
        caller = ToolContext(session.id, row.turn_id, session.route, metadata, row.author, row.id)
        traceparent = turn.trace.traceparent if turn and turn.trace else None
        answer = await self.tools.answer(session, call, caller, record_begun, traceparent)
        request.approver = None
        self._answer_worker(request, answer)

    async def _decide(self, request: _Open, decision: Decision) -> bool:
        id, answer = request.row.id, approvals.answer_json(decision)
        if request.is_decided or id not in self._open or request.row.expires_at <= time.time():
            return False
        request.is_decided = True
        await self._write(requests.save_answer, id, answer)
        # The turn may have been stopped meanwhile, and the request then ends as withdrawn.
        if id not in self._open or (request.is_asked and not self._asker.awaits_answer(id)):
            return False
        self._answer_worker(request, answer)
        return True

    def _add(self, request: _Open) -> _Open:
        self._open[request.row.id] = request
        request.expiry = Timer(partial(self._expire, request))
        request.expiry.set(time.monotonic() + request.row.expires_at - time.time())
        return request

    def _expire(self, request: _Open) -> None:
        self._log_expiry(request)
        for_call = TIMED_OUT if request.has_begun else NEVER_BEGUN
        self._deny(request.row.id, for_call if request.is_call else NOBODY_ANSWERED)

    def _deny(self, id: str, reason: str) -> None:
        if (request := self._open.get(id)) and not request.is_decided:
            self._answer_worker(request, approvals.answer_json(Deny(reason)))

    def _answer_worker(self, request: _Open, answer: str) -> None:
        self._end(request, answer)
        if request.is_asked:
            self._asker.on_answer(approvals.to_answer(request.row.id, answer))

    def _end(self, request: _Open, answer: str) -> None:
        id = request.row.id
        del self._open[id]
        # A result may be large, and the worker asks only another host for it again.
        self._answers[id] = OUTCOME_UNKNOWN if request.is_call else answer
        if len(self._answers) > MAX_ANSWERS:
            del self._answers[next(iter(self._answers))]
        request.expiry.set(None)
        if request.approver:
            request.approver.cancel()
        allowed = approvals.to_answer(id, answer).answer.allow
        if request.has_begun:
            self._context.publish(ToolCalled(session_id=self._stored.row.id, succeeded=allowed))
        self._write(requests.end, id, answer, allowed, for_sink=not request.is_call)
        self._changes.notify()

    def _write(
        self, query: Callable[..., Any], *args: Any, for_sink: bool = False
    ) -> "asyncio.Future[Any]":
        """Begin a write now, so that writes keep their order. One that fails gives None.

        While the disk is full a request goes on in memory, and only can't outlive this host.
        Pass `for_sink` if the write may add to the outbox.
        """
        session = self._stored.row.number
        writing = self._context.store.run(query, session, *args)

        async def result() -> Any:
            with suppress(StoreError):
                return await writing
            return None

        if for_sink and self._context.sink_client.sink is not None:
            self._sender.wake(session)
        return self._context.tasks.spawn(result())

    def _public(self, request: _Open) -> ApprovalRequest:
        session = self._stored.row
        return approvals.to_request(
            request.row, session.id, session.route, redelivered=request.is_inherited
        )

    def _log_expiry(self, request: _Open) -> None:
        if request.is_call:
            log.warning("session %r: a call of a host tool timed out", self._stored.row.id)
            return
        cause = "the approver gave TimeoutError" if request.approver else "nobody answered in time"
        log.warning("session %r: denied, as %s", self._stored.row.id, cause)


def _new_row(asked: ApprovalAsked, turn: LiveTurn | None) -> RequestRow:
    return RequestRow(
        id=asked.id,
        turn=turn.number if turn else None,
        turn_id=turn.id if turn else None,
        metadata_json=turn.metadata_json if turn else None,
        author=turn.prompt.author if turn else None,
        content_json=approvals.content_json(asked),
        asked_at=time.time(),
        expires_at=asked.expires_at,
    )
