"""The handle of a session."""

import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from worker_pool._core import inputs
from worker_pool._core.status import Request
from worker_pool._delivery import storage
from worker_pool._delivery.sink import MessageKind
from worker_pool._errors import HandleNotFound, InvalidRequest, QueueFull
from worker_pool._host.api import checks, info, lifetime
from worker_pool._host.api.lifetime import SessionSpec
from worker_pool._host.api.turn import Turn
from worker_pool._host.context import PoolContext
from worker_pool._host.registry import Registry
from worker_pool._host.runtime.runner import Runner
from worker_pool._results import (
    Delivery,
    Entry,
    ErrorCode,
    Reply,
    Retirement,
    SessionInfo,
    SuspendResult,
)
from worker_pool._store import messages, sessions, turns
from worker_pool._store.sessions import SessionRow
from worker_pool._store.turns import NewTurn


class Session:
    """One conversation. It holds no state itself, so make one whenever it is needed."""

    def __init__(self, registry: Callable[[], Registry], spec: SessionSpec) -> None:
        self.id = spec.id
        self._registry, self._spec = registry, spec

    def __repr__(self) -> str:
        return f"<Session {self.id!r}>"

    # Turns.

    async def submit(
        self,
        prompt: str,
        *,
        turn_id: str | None = None,
        metadata: Any = None,
        proactive: bool = False,
    ) -> Turn:
        """Queue a prompt, which is on disk when this returns.

        A `turn_id` that this session has seen gives that turn, and runs nothing. `metadata` is
        JSON that comes back with all that the turn causes. No person wrote a `proactive` prompt.
        """
        limits, key = self._context.limits, str(uuid.uuid4())
        new = NewTurn(
            id=key if turn_id is None else checks.name("turn_id", turn_id),
            key=key,
            prompt=checks.prompt(prompt, limits.max_prompt_chars),
            metadata_json=checks.as_json("metadata", metadata),
            proactive=bool(proactive),
        )
        return await self._registry().change(self.id, partial(self._submit, new))

    async def ask(
        self,
        prompt: str,
        *,
        turn_id: str | None = None,
        metadata: Any = None,
        proactive: bool = False,
    ) -> Reply:
        """Submit, and wait for the reply."""
        turn = await self.submit(prompt, turn_id=turn_id, metadata=metadata, proactive=proactive)
        return await turn

    def turn(self, turn_id: str) -> Turn:
        """The handle of an earlier turn. Using it raises if there is no such turn."""
        return Turn(self._registry, self.id, checks.name("turn_id", turn_id), None)

    async def turns(self, *, open_only: bool = False, limit: int | None = None) -> list[Turn]:
        """The newest `limit` turns, oldest first."""
        limit = checks.limit(limit)
        async with self._hold() as runner:
            row = runner.record.stored
            if open_only or row is None:
                ids = [turn.id for turn in runner.record.turns.values()][::-1][:limit][::-1]
            else:
                ids = await self._context.store.run(turns.newest_ids, row.number, limit)
        return [Turn(self._registry, self.id, id, None) for id in ids]

    async def interrupt(self, *, queued: bool = False) -> None:
        """Stop the running turn, and with `queued` those behind it. The worker stays."""
        async with self._hold() as runner:
            runner.handle(inputs.InterruptAsked(queued))
            await runner.catch_up()

    # The worker.

    async def wake(self) -> None:
        """Start the worker ahead of a prompt, and wait until it is ready."""
        async with self._hold() as runner:
            await self._registry().change(self.id, self._ensure)
            await runner.wake()

    async def suspend(
        self, *, reason: str = "manual", dry_run: bool = False, force: bool = False
    ) -> SuspendResult:
        """Retire the worker: now if it is idle, and else when its turn is over."""
        request = Request(checks.name("reason", reason), bool(force))
        async with self._hold() as runner:
            return await runner.suspend(request, dry_run=dry_run)

    async def wait_dormant(self) -> Retirement | None:
        """How the generation that is now alive went, once it has; with none, the last one."""
        async with self._hold() as runner:
            return await runner.wait_dormant()

    async def configure(self, options: Any) -> None:
        """Replace the options. The next prompt runs on a new generation, with its context."""
        options_json = checks.as_json("options", options)

        async def store(runner: Runner) -> None:
            status = runner.status
            await self._ensure(runner, replace(self._spec, options_json=options_json))
            if status.adopted or (status.worker and not status.resumable):
                raise InvalidRequest(f"the CLI of session {self.id!r} can't be started again")
            await runner.record.change(sessions.set_options, options_json)
            runner.handle(inputs.Reconfigured())

        await self._registry().change(self.id, store)

    async def info(self) -> SessionInfo | None:
        async with self._hold() as runner:
            if not runner.status.active:
                return None
            return await info.describe(self._registry(), runner.record.row, memory=True)

    # Messages.

    async def history(self, *, limit: int | None = None) -> list[Entry]:
        """The newest `limit` of the prompts and the messages that were sent, oldest first."""
        limit = checks.limit(limit)
        async with self._hold() as runner:
            row = runner.record.stored
            return await self._context.store.run(messages.history, row.number, limit) if row else []

    async def send(
        self, text: str, *, interim: bool = False, final: bool = False
    ) -> list[Delivery]:
        """Send the host's own message, and wait until it has settled.

        An `interim` one is the agent's, and belongs to its running turn. So does a `final` one,
        which once sent takes the place of that turn's reply.
        """
        text, context = checks.words("the text", text), self._context
        kind = MessageKind.INTERIM if interim or final else MessageKind.HOST
        async with self._hold() as runner:
            # What a sink says of a closed session's last turn must not start the session afresh.
            if not (runner.status.active or (runner.sender.within_sink and runner.record.stored)):
                await self._registry().change(self.id, self._ensure)
            row = self._sendable(runner)
            lifetime.check_spec(row, self._spec)
            turn = runner.current_turn if kind is MessageKind.INTERIM else None
            pieces = context.sink_client.split(text, row.route)
            posting = context.store.run(
                storage.queue_messages,
                row.number,
                turn.number if turn else None,
                kind,
                pieces,
                bool(final),
            )
            runner.sender.wake(row.number)  # Now, so that it goes even if we are cancelled.
            return await runner.sender.settled(row.number, await posting)

    async def resend(self, handle: str) -> list[Delivery]:
        """Send again a message that was not sent, under the same handle and key."""
        number = checks.handle(handle)
        async with self._hold() as runner:
            row = self._sendable(runner)
            posting = self._context.store.run(storage.queue_again, row.number, number)
            runner.sender.wake(row.number)
            return await runner.sender.settled(row.number, await posting)

    async def edit(self, handle: str, text: str) -> None:
        """Change a message that was sent. What the sink raises is raised here."""
        number, text = checks.handle(handle), checks.words("the text", text)
        async with self._hold() as runner:
            context = self._context
            await context.tasks.finish(context.sink_client.edit(self._stored(runner), number, text))

    async def recall(self, handle: str) -> None:
        """Take back a message that was sent. What the sink raises is raised here."""
        number = checks.handle(handle)
        async with self._hold() as runner:
            context = self._context
            await context.tasks.finish(context.sink_client.recall(self._stored(runner), number))

    @asynccontextmanager
    async def transfer(self, route: str) -> AsyncIterator[None]:
        """Move to another route. Deliveries wait for the block, and an exception undoes it."""
        route = checks.name("route", route)
        async with self._hold() as runner:
            if not runner.status.active or runner.status.closing is ErrorCode.STOPPED:
                raise InvalidRequest(f"there is no open session {self.id!r} to transfer")
            self._sendable(runner)
            async with runner.transferring(route):
                yield

    # The end.

    async def close(self) -> None:
        """End the conversation: interrupt its turns, end its worker, and finish its sends."""
        async with self._hold() as runner:
            await self._registry().change(self.id, partial(lifetime.close, self._context))
            await runner.sender.drain()  # Not within the change: a sink may call us meanwhile.

    async def delete(self) -> None:
        """Close it, and erase all that is stored of it, the CLI's transcript too."""

        async def whole() -> None:
            await self._registry().change(self.id, partial(lifetime.delete, self._context))
            await self._context.store.scrub()

        await self._context.tasks.finish(whole())

    @property
    def _context(self) -> PoolContext:
        return self._registry().context

    def _hold(self) -> AbstractAsyncContextManager[Runner]:
        return self._registry().hold(self.id)

    async def _ensure(self, runner: Runner, spec: SessionSpec | None = None) -> None:
        await lifetime.ensure(self._context, runner, spec or self._spec)

    async def _submit(self, new: NewTurn, runner: Runner) -> Turn:
        # A repeat of a closed session's prompt must not start the session afresh.
        if not runner.status.active and await runner.record.turn_number(new.id):
            return self.turn(new.id)
        await self._ensure(runner)
        most = self._context.limits.max_queued
        full = QueueFull(f"session {self.id!r} has max_queued ({most}) prompts waiting already")
        status = runner.status
        live = await runner.record.accept(
            new,
            full if len(status.queue) >= most else None,
            runs_at_once=status.takes_prompt_at_once,
        )
        if live:
            runner.handle(inputs.Submitted(live.key))
        return Turn(self._registry, self.id, new.id, live)

    def _stored(self, runner: Runner) -> SessionRow:
        if runner.record.stored is None:
            raise HandleNotFound(f"there is no session {self.id!r}, and so no message of it")
        return runner.record.stored

    def _sendable(self, runner: Runner) -> SessionRow:
        if runner.status.transferring:
            raise InvalidRequest(f"session {self.id!r} is being transferred: wait for that to end")
        return self._stored(runner)
