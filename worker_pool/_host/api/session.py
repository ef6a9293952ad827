"""The handle of a session."""

import os
import uuid
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import datetime
from functools import partial
from typing import Any

from worker_pool import _checks as checks
from worker_pool import _traces
from worker_pool._core import inputs
from worker_pool._core.phases import SuspendRequest
from worker_pool._core.prompts import WhenBusy
from worker_pool._core.suspend import decide
from worker_pool._delivery.files import FileArgument, NewFile
from worker_pool._delivery.files import check as check_files
from worker_pool._delivery.sink import MessageKind
from worker_pool._errors import InvalidRequest
from worker_pool._host.api import info, lifetime, sending, submitting
from worker_pool._host.api.lifetime import SessionSpec
from worker_pool._host.api.submitting import new_turn
from worker_pool._host.api.turn import Turn
from worker_pool._host.context import PoolContext
from worker_pool._host.data import exporting, forking, rewinding
from worker_pool._host.registry import Registry
from worker_pool._host.runtime.runner import Runner
from worker_pool._records import replace
from worker_pool._results import (
    Command,
    Delivery,
    Entry,
    ErrorCode,
    Reply,
    Retirement,
    SessionInfo,
    SuspendResult,
)
from worker_pool._store import messages, turns
from worker_pool._store.turns import NewTurn
from worker_pool._tasks import paced

KEEP: Any = ...
"""The default of a setting that stays as it is."""


class Session:
    """The handle of one conversation. It holds no state, so make one whenever you need it."""

    def __init__(self, registry: Callable[[], Registry], spec: SessionSpec) -> None:
        self.id = spec.id
        self._registry, self._spec = registry, spec

    def __repr__(self) -> str:
        return f"<Session {self.id!r}>"

    # Turns.

    async def submit(
        self,
        prompt: str = "",
        *,
        turn_id: str | None = None,
        metadata: Any = None,
        proactive: bool = False,
        files: Iterable[FileArgument] | None = None,
        when_busy: WhenBusy = "queue",
        not_before: datetime | None = None,
        author: str | None = None,
        schema: Any = None,
        deliver: bool = True,
    ) -> Turn:
        """Queue a prompt, which is on disk with its files when this returns.

        A `turn_id` that this session has seen gives that turn, and runs nothing. `metadata` is
        JSON that comes back with all that the turn causes. No person wrote a `proactive` prompt.
        Waiting prompts that say `merge` run as one turn, and one that says `steer` joins the
        running turn if it can. With `not_before`, the prompt joins the queue at that time.
        The model is told the `author`, and prompts of different authors never share a turn.
        With a `schema`, the answer is checked JSON. Unless `deliver`, it stays out of the chat.
        """
        attached, most = check_files(files), self._context.limits.max_prompt_chars
        text = checks.prompt(prompt, most, has_files=bool(attached))
        new = new_turn(text, turn_id, metadata, proactive, when_busy, not_before, author, deliver)
        return await self._submit(new, attached, schema)

    async def ask(
        self,
        prompt: str = "",
        *,
        turn_id: str | None = None,
        metadata: Any = None,
        proactive: bool = False,
        files: Iterable[FileArgument] | None = None,
        when_busy: WhenBusy = "queue",
        not_before: datetime | None = None,
        author: str | None = None,
        schema: Any = None,
        deliver: bool = True,
    ) -> Reply:
        """Submit a prompt, and wait for its reply."""
        turn = await self.submit(
            prompt,
            turn_id=turn_id,
            metadata=metadata,
            proactive=proactive,
            files=files,
            when_busy=when_busy,
            not_before=not_before,
            author=author,
            schema=schema,
            deliver=deliver,
        )
        return await turn

    async def commands(self) -> list[Command]:
        """List the slash commands and skills that `command` will run. This starts the CLI."""
        async with self._hold() as runner:
            await self._registry().change(self.id, self._ensure)
            return [Command(*one) for one in (await runner.commands()).items()]

    async def command(
        self,
        name: str,
        args: str = "",
        *,
        turn_id: str | None = None,
        metadata: Any = None,
        proactive: bool = False,
        files: Iterable[FileArgument] | None = None,
        when_busy: WhenBusy = "queue",
        not_before: datetime | None = None,
        author: str | None = None,
        schema: Any = None,
        deliver: bool = True,
    ) -> Turn:
        """Queue a turn that runs one of `commands`. The keywords are those of `submit`."""
        name, attached = checks.name("name", name).removeprefix("/"), check_files(files)
        args = checks.prompt(args, self._context.limits.max_prompt_chars, has_files=True)
        text = f"/{name} {args}".rstrip()
        new = new_turn(text, turn_id, metadata, proactive, when_busy, not_before, author, deliver)
        async with self._hold() as runner:
            row, store = runner.row_if_any, self._context.store
            earlier = await store.run(turns.number_of, row.number, new.id) if row else None
            if earlier is None and name not in [one.name for one in await self.commands()]:
                raise InvalidRequest(f"{name[:100]!r} is not one of this session's commands")
            return await self._submit(replace(new, is_command=True), attached, schema)

    async def compact(self, focus: str | None = None, *, turn_id: str | None = None) -> Turn:
        """Queue a turn in which the CLI compacts its context, keeping what `focus` describes."""
        key, most = str(uuid.uuid4()), self._context.limits.max_prompt_chars
        focus = "" if focus in (None, "") else checks.name("focus", focus, most).strip()
        id = key if turn_id is None else checks.name("turn_id", turn_id)
        return await self._submit(NewTurn(id, key, None, proactive=True, compact_focus=focus), [])

    def turn(self, turn_id: str) -> Turn:
        """Return the handle of an earlier turn. Using the handle raises if there is none."""
        return Turn(self._registry, self.id, checks.name("turn_id", turn_id), None)

    async def turns(
        self, *, open_only: bool = False, limit: int | None = None, before: str | None = None
    ) -> list[Turn]:
        """Return the newest `limit` turns that are older than the turn `before`, oldest first."""
        limit, store = checks.limit(limit), self._context.store
        async with self._hold() as runner:
            row = runner.row_if_any
            end = None if before is None else await self.turn(before)._number(runner)
            if open_only or row is None:
                ids = [turn.id for turn in runner.open_turns if not end or turn.number < end]
                ids = ids[::-1][:limit][::-1]
            else:
                ids = await store.run(turns.newest_ids, row.number, limit, end)
        return [Turn(self._registry, self.id, id, None) async for id in paced(ids)]

    async def interrupt(self, *, queued: bool = False) -> None:
        """Stop the running turn, and with `queued` the waiting ones too. The worker stays."""
        async with self._hold() as runner:
            runner.handle(inputs.InterruptAsked(queued))
            for key in runner.held_prompts if queued else ():
                runner.handle(inputs.CancelAsked(key))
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
        """Retire the worker: now if it is idle, and otherwise when its turn is over."""
        request = SuspendRequest(checks.name("reason", reason), bool(force))
        async with self._hold() as runner:
            if dry_run:
                return SuspendResult(session_id=self.id, outcome=decide(runner.status, request))
            return await runner.suspend(request)

    async def wait_dormant(self) -> Retirement | None:
        """Wait until the present worker is gone, if there is one. Return the last retirement."""
        async with self._hold() as runner:
            return await runner.wait_dormant()

    async def configure(
        self, options: Any = KEEP, *, model: str | None = KEEP, instructions: str | None = KEEP
    ) -> None:
        """Replace the settings that are given. The next prompt runs with them, and its context.

        A `model` or `instructions` of None goes back to the agent's.
        """
        columns: dict[str, str | None] = {}
        if options is not KEEP:
            columns["options"] = checks.as_json("options", options)
        if model is not KEEP:
            columns["model"] = checks.model(model)
        if instructions is not KEEP:
            columns["instructions"] = checks.instructions(instructions)

        async def store(runner: Runner) -> None:
            status = runner.status
            await self._ensure(runner)
            if status.adopted or (status.worker and not status.can_resume):
                raise InvalidRequest(f"the CLI of session {self.id!r} can't be started again")
            await runner.configure(columns or {"options": runner.row.options_json})

        await self._registry().change(self.id, store)

    async def info(self) -> SessionInfo | None:
        async with self._hold() as runner:
            if not runner.status.active:
                return None
            return await info.describe(self._registry(), runner.row, memory=True)

    # Messages.

    async def history(self, *, limit: int | None = None, before: str | None = None) -> list[Entry]:
        """Return the newest `limit` prompts and sent messages, oldest first.

        `before` is the `cursor` of the oldest entry of the previous page.
        """
        limit, end, store = checks.limit(limit), checks.cursor(before), self._context.store
        async with self._hold() as runner:
            row = runner.row_if_any
            return await store.run(messages.history, row.number, limit, end) if row else []

    async def send(
        self,
        text: str = "",
        *,
        files: Iterable[FileArgument] | None = None,
        interim: bool = False,
        final: bool = False,
        send_id: str | None = None,
    ) -> list[Delivery]:
        """Send the host's own text and then each file, and wait until they have settled.

        An `interim` message is the agent's, and belongs to its running turn. So does a `final`
        message, which replaces that turn's reply once it is sent. A `send_id` that this session
        has seen gives the deliveries of that send, and sends nothing.
        """
        kind = MessageKind.INTERIM if interim or final else MessageKind.HOST
        call = None if send_id is None else f"host {checks.name('send_id', send_id)}"
        return await sending.send(
            self._registry(), self._spec, text, files, kind, final=bool(final), call=call
        )

    async def resend(self, handle: str) -> list[Delivery]:
        """Send again a message that was not sent, under the same handle and key."""
        number = checks.handle(handle)
        async with self._hold() as runner:
            return await runner.sender.resend(sending.sendable_row(runner).number, number)

    async def edit(self, handle: str, text: str) -> None:
        """Change a message that was sent. What the sink raises is raised here."""
        number, text = checks.handle(handle), checks.words("the text", text)
        async with self._hold() as runner:
            context, row = self._context, sending.stored_row(runner)
            await context.tasks.finish(context.sink_client.edit(row, number, text))

    async def recall(self, handle: str) -> None:
        """Take back a message that was sent. What the sink raises is raised here."""
        number = checks.handle(handle)
        async with self._hold() as runner:
            context, row = self._context, sending.stored_row(runner)
            await context.tasks.finish(context.sink_client.recall(row, number))

    @asynccontextmanager
    async def transfer(self, route: str) -> AsyncIterator[None]:
        """Move to another route. Deliveries wait for the block, and an exception undoes it."""
        route = checks.name("route", route)
        async with self._hold() as runner:
            if not runner.status.active or runner.status.closing is ErrorCode.STOPPED:
                raise InvalidRequest(f"there is no open session {self.id!r} to transfer")
            sending.sendable_row(runner)
            async with runner.transferring(route):
                yield

    # Branching.

    async def fork(
        self, id: str, *, at: str | None = None, agent: str | None = None, route: str | None = None
    ) -> "Session":
        """Make an independent session that has this conversation up to the turn `at`.

        By default that is the last turn that ended. The fork gets this session's settings and a
        copy of today's working folder, if the pool made that. Another `agent` gets the history as
        text. An id in use, and an unknown or unfinished turn, raise `InvalidRequest`.
        """
        id, agent = checks.name("the session id", id), checks.agent(agent, self._context.agents)
        at = None if at is None else checks.name("at", at)
        route = None if route is None else checks.name("route", route)
        await forking.fork(self._registry(), self.id, id, at, agent, route)
        return Session(self._registry, SessionSpec(id))

    async def rewind(self, turn_id: str) -> None:
        """Make the context and the history forget this turn and all later ones.

        Prompts that are waiting run first, and are forgotten too. Messages stay posted, and the
        working folder stays as it is. A repeat of the call changes nothing.
        """
        rewind = rewinding.rewind(self._registry(), self.id, checks.name("turn_id", turn_id))
        await self._context.tasks.finish(rewind)

    # Exporting, closing and deleting.

    async def export(self, path: str | os.PathLike[str], *, work_folder: bool = True) -> None:
        """Wait until the session is at rest, suspend it, and write all of it to one archive.

        Without its `work_folder`, an import gives the session an empty one.
        """
        path = checks.path("the archive's path", path)
        await exporting.export(self._registry(), self.id, path, bool(work_folder))

    async def close(self) -> None:
        """End the conversation: interrupt its turns, end its worker, and finish its sends."""
        async with self._hold() as runner:
            await self._registry().change(self.id, partial(lifetime.close, self._context))
            # This wait is outside the change, because the sink may call the session meanwhile.
            await runner.sender.drain()

    async def delete(self) -> None:
        """Close the session, and erase all that is stored of it, the CLI's transcript too."""

        async def whole() -> None:
            await self._registry().change(self.id, partial(lifetime.delete, self._context))
            await self._context.store.scrub()

        await self._context.tasks.finish(whole())

    @property
    def _context(self) -> PoolContext:
        return self._registry().context

    def _hold(self) -> AbstractAsyncContextManager[Runner]:
        return self._registry().hold(self.id)

    async def _ensure(self, runner: Runner) -> None:
        await lifetime.ensure(self._context, runner, self._spec)

    async def _submit(self, new: NewTurn, attached: list[NewFile], schema: Any = None) -> Turn:
        with _traces.submit(self.id, new.id) as traceparent:
            new = replace(new, traceparent=traceparent) if traceparent else new
            submit = partial(submitting.submit, self._context, self._spec, new, attached, schema)
            live = await self._registry().change(self.id, submit)
        return Turn(self._registry, self.id, new.id, live)
