"""The pool: its opening and closing, and the calls that concern all sessions."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Mapping
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, TypeGuard

from worker_pool import _checks as checks
from worker_pool._agents import Agent
from worker_pool._approvals import ApprovalRequest, Approver, Decision
from worker_pool._broadcast import Broadcast
from worker_pool._core.phases import SuspendRequest
from worker_pool._core.status import Slot, Status
from worker_pool._core.suspend import decide
from worker_pool._delivery.sink import Sink
from worker_pool._errors import InvalidRequest, PoolClosed, PoolLocked
from worker_pool._events import Event
from worker_pool._host.api import agent_calls, lifetime
from worker_pool._host.api.lifetime import SessionSpec
from worker_pool._host.api.listing import SessionLister, stored_rows
from worker_pool._host.api.session import Session
from worker_pool._host.context import PoolContext
from worker_pool._host.data import backing_up, forking, importing, purging
from worker_pool._host.registry import Registry
from worker_pool._host.runtime.reopening import fill_from_row
from worker_pool._host.shutdown import shut_down
from worker_pool._isolation.prepare import check_settings
from worker_pool._limits import Limits
from worker_pool._results import SessionInfo, SuspendOutcome, SuspendResult
from worker_pool._store import sessions
from worker_pool._store.folder import Folder
from worker_pool._store.sessions import NewSession
from worker_pool._tasks import paced
from worker_pool._tools import Tools, check_tools

OnExit = Literal["interrupt", "detach"]


class Pool:
    """Hosts agent sessions while it is open: use it with `async with`, on one event loop.

    `agents` is one agent, or a mapping from names whose first is the default. Leaving gives
    running turns and sends `shutdown_grace_s`, and then interrupts them. With `on_exit="detach"`
    busy workers go on instead, and the next pool on `state_dir` attaches to them.
    A session with no `cwd` gets a working folder of its own: in `work_dir`, or else in `state_dir`.
    `tools` are async functions that every agent's model may call, or a function that gives them.
    """

    def __init__(
        self,
        agents: Agent | Mapping[str, Agent],
        *,
        state_dir: str | os.PathLike[str],
        sink: Sink | None = None,
        approver: Approver | None = None,
        tools: Tools = (),
        limits: Limits = Limits(),  # noqa: B008 (it is frozen)
        on_exit: OnExit = "interrupt",
        work_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        checks.sink(sink)
        checks.approver(approver)
        if not isinstance(limits, Limits):
            raise InvalidRequest(f"limits must be a Limits, not {type(limits).__name__}")
        self._agents = _by_name(agents)
        self._state_dir = Path(checks.path("state_dir", state_dir))
        for agent in self._agents.values():
            check_settings(agent, os.path.realpath(self._state_dir))
        self._work_dir = None if work_dir is None else checks.path("work_dir", work_dir)
        self._sink, self._approver, self._limits = sink, approver, limits
        self._tools, self.on_exit = check_tools(tools), on_exit
        self._broadcast, self._lister = Broadcast(), SessionLister()
        self._open: Registry | None = None

    @property
    def state_dir(self) -> Path:
        return self._state_dir

    @property
    def work_dir(self) -> Path | None:
        return None if self._work_dir is None else Path(self._work_dir)

    @property
    def limits(self) -> Limits:
        return self._limits

    @property
    def on_exit(self) -> OnExit:
        """What leaving the `async with` block does to busy workers. It may be changed any time."""
        return self._on_exit

    @on_exit.setter
    def on_exit(self, value: OnExit) -> None:
        if value not in ("interrupt", "detach"):
            raise InvalidRequest(f'on_exit must be "interrupt" or "detach", not {value!r}')
        self._on_exit = value

    async def __aenter__(self) -> Self:
        if self._open:
            raise PoolLocked("this pool is open already")
        self._broadcast.begin()
        folder, publish = Folder(self._state_dir), self._broadcast.publish
        context = PoolContext(
            self._agents,
            folder,
            self._limits,
            self._sink,
            self._approver,
            self._tools,
            publish,
            self._work_dir,
            partial(agent_calls.perform, self._registry),
        )
        # This is set first, since the sink is offered what an earlier pool left and may call us.
        self._open = Registry(context)
        try:
            await self._open.open()
        except BaseException:
            await self._close(detach=True, skip_grace=True)
            raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        cancelled = kind is not None and issubclass(
            kind, asyncio.CancelledError | KeyboardInterrupt
        )
        await self._close(detach=self._on_exit == "detach", skip_grace=cancelled)

    def session(
        self,
        id: str,
        *,
        agent: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        route: str | None = None,
        options: Any = None,
        model: str | None = None,
        instructions: str | None = None,
    ) -> Session:
        """Return a handle, with no I/O. Its first `submit`, `wake` or `send` creates the session.

        After that the arguments are ignored, but an `agent` or `cwd` that differs is an error.
        """
        spec = SessionSpec(
            checks.name("the session id", id),
            checks.agent(agent, self._agents),
            None if cwd is None else checks.path("cwd", cwd),
            None if route is None else checks.name("route", route),
            checks.as_json("options", options),
            checks.model(model),
            checks.instructions(instructions),
        )
        return Session(self._registry, spec)

    async def sessions(
        self,
        *,
        live_only: bool = False,
        memory: bool = True,
        closed: bool = False,
        after: str | None = None,
        limit: int | None = None,
        active_only: bool = False,
    ) -> list[SessionInfo]:
        """List the open sessions, or the `closed` ones, oldest first.

        `after` is the last id of the previous page. `live_only` keeps the sessions that have a
        worker, and `active_only` those that have a worker or a waiting prompt: neither reads the
        others. It is much quicker not to measure `memory`.
        """
        return await self._lister.page(
            await self._opened(),
            live_only=live_only,
            active_only=active_only,
            closed=bool(closed),
            memory=memory,
            after=None if after is None else checks.name("after", after),
            limit=checks.limit(limit),
        )

    async def count_sessions(self) -> int:
        """Count the open sessions, without reading any."""
        return await (await self._opened()).context.store.run(sessions.count_open)

    async def approvals(self) -> list[ApprovalRequest]:
        """List the requests that wait for an answer, oldest first."""
        registry = await self._opened()
        async for runner in paced(registry.runners):
            await runner.requests.settle_doubts()
        found = [one for runner in registry.runners for one in runner.requests.still_open()]
        return [request for _, request in sorted(found, key=lambda one: one[0])]

    async def answer(self, request_id: str, decision: Decision) -> bool:
        """Decide an open request, even one that an earlier pool posted. The first answer wins.

        Return False if the request was answered, has expired, or its turn is over. A malformed
        decision raises `InvalidRequest`, and the request stays open.
        """
        checks.answer(request_id, decision)
        registry = await self._opened()
        for runner in registry.runners:
            if runner.requests.has(request_id):
                answering = runner.requests.answer(request_id, decision)
                return await registry.context.tasks.finish(answering)
        return False

    async def suspend_all(
        self, *, reason: str = "manual", dry_run: bool = False, force: bool = False
    ) -> list[SuspendResult]:
        """Ask each session to suspend, and wait for those that do so at once."""
        registry = await self._opened()
        request = SuspendRequest(checks.name("reason", reason), bool(force))
        tasks = registry.context.tasks

        def ask(id: str) -> "asyncio.Future[SuspendResult]":
            return tasks.spawn(
                self.session(id).suspend(reason=reason, dry_run=dry_run, force=force)
            )

        # Live sessions are asked first, so that none waits while the dormant ones are read.
        live = [runner.id for runner in registry.runners if runner.status.worker]
        asked = {id: ask(id) async for id in paced(live)}
        results = []
        async for row, _ in stored_rows(registry):
            if row.id in asked or registry.find(row.id):
                results.append(await tasks.result(asked.get(row.id) or ask(row.id)))
            else:
                outcome = decide(fill_from_row(Status(), row, self._agents), request)
                results.append(SuspendResult(session_id=row.id, outcome=outcome))
        return results

    async def sweep(self) -> list[SuspendResult]:
        """Suspend every session that is idle now, and defer no suspend for the others."""
        registry, grace_s = await self._opened(), self._limits.background_grace_s
        tasks = registry.context.tasks

        async def if_idle(id: str) -> SuspendResult | None:
            async with registry.hold(id) as runner:
                idle = runner.status.slot(time.monotonic(), grace_s) is Slot.IDLE
                return await runner.suspend(SuspendRequest.for_idle("sweep")) if idle else None

        asked = [tasks.spawn(if_idle(runner.id)) async for runner in paced(registry.runners)]
        results = [await tasks.result(task) for task in asked]
        return [one for one in results if one and one.outcome is SuspendOutcome.SUSPENDED]

    async def drain(self) -> None:
        """Start no more turns, and wait for the running ones and for their sends.

        `submit` goes on storing prompts, which the next pool on this state folder runs.
        """
        await (await self._opened()).drain()

    async def adopt(self, id: str, *, tmux_pane: str, route: str | None = None) -> Session:
        """Make a session of the Claude Code that a person runs in this pane.

        That CLI is never suspended, restarted or killed, and `close` leaves it running.
        """
        session, registry = self.session(id, route=route), self._registry()
        pane = checks.name("tmux_pane", tmux_pane)
        adopt = partial(lifetime.adopt, registry.context, pane=pane, route=route or id)
        await registry.change(id, adopt)
        return session

    async def take_over(
        self,
        id: str,
        *,
        conversation: str | os.PathLike[str],
        agent: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        route: str | None = None,
    ) -> Session:
        """Make a session from a copy of a conversation that the CLI or its SDK made.

        `conversation` is its id, or its transcript's path. Text must lead to the CLI's own folder
        in the operator's home, and only a `Path` may lead elsewhere. The original is only read.
        """
        session = self.session(id, agent=agent, cwd=cwd, route=route)
        spec, path = session._spec, checks.path("conversation", conversation)
        new = NewSession(id, agent or next(iter(self._agents)), "", route or id, spec.options_json)
        named = conversation if isinstance(conversation, str) else Path(path)
        await forking.take_over(await self._opened(), new, named, spec.cwd)
        return session

    async def import_session(
        self,
        path: str | os.PathLike[str],
        *,
        id: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        stale: bool = False,
    ) -> Session:
        """Make a session from an archive that `Session.export` wrote, whole or not at all.

        An id that is in use, and a damaged archive, raise `InvalidRequest`. Pass `stale` if the
        session may have gone on after its export. Its next reply then has `context_lost`, and a
        prompt whose time has come ends as `interrupted`, since it may have run already.
        """
        path = checks.path("the archive's path", path)
        id = None if id is None else checks.name("the session id", id)
        cwd = None if cwd is None else checks.path("cwd", cwd)
        registry = await self._opened()
        return self.session(await importing.import_session(registry, path, id, cwd, bool(stale)))

    async def backup(self, folder: str | os.PathLike[str]) -> None:
        """Write a state folder that opens by itself, while the pool goes on.

        The folder must be new or empty. It appears only once the backup is whole.
        """
        folder, context = checks.path("the backup's folder", folder), (await self._opened()).context
        await context.tasks.finish(backing_up.back_up(context, folder))

    async def purge(self, *, inactive_for: timedelta, dry_run: bool = False) -> list[str]:
        """Delete each session that is at rest and has been inactive that long. Return their ids."""
        return await purging.purge(await self._opened(), inactive_for, dry_run=bool(dry_run))

    def events(self) -> AsyncIterator[Event]:
        """Yield the pool's events from this call on, until the pool closes."""
        return self._broadcast.subscribe()

    def _registry(self) -> Registry:
        if self._open is None:
            raise PoolClosed("the pool is not open: use it within `async with`")
        return self._open

    async def _opened(self) -> Registry:
        registry = self._registry()
        await registry.opened()
        return registry

    async def _close(self, *, detach: bool, skip_grace: bool) -> None:
        try:
            await shut_down(self._registry(), detach=detach, skip_grace=skip_grace)
        finally:
            self._open = None
            self._broadcast.end()


def _by_name(agents: object) -> dict[str, Agent]:
    named = {agents._kind.name: agents} if _is_agent(agents) else agents
    if not (isinstance(named, Mapping) and named and all(map(_is_agent, named.values()))):
        raise InvalidRequest("agents must be an agent, such as Demo(), or map names to agents")
    return {checks.name("an agent's name", name): agent for name, agent in named.items()}


def _is_agent(value: object) -> TypeGuard[Agent]:
    """True for an instance of a subclass of `Agent`. `Agent` itself has no driver."""
    return isinstance(value, Agent) and hasattr(value, "_kind")
