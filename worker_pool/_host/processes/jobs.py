"""Writes the job for a session's next worker."""

import asyncio
import logging
import os
import traceback
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any
from urllib.parse import quote

from worker_pool._agents import Acp, Agent, Sandbox, Start
from worker_pool._errors import InvalidRequest, StartFailed
from worker_pool._gateway_protocol import FOLDER_VARIABLE
from worker_pool._host.context import PoolContext
from worker_pool._host.data.cutting import finish_cut
from worker_pool._host.processes.orphans import Orphan
from worker_pool._host.runtime.live_turn import LiveTurn
from worker_pool._ipc.protocol import (
    ATTACH_VERSION,
    Attach,
    Bookmark,
    FollowTerminal,
    Job,
    Recover,
    RecoverTerminal,
    RunCli,
    WorkerLimits,
)
from worker_pool._isolation import launcher
from worker_pool._isolation.prepare import Prepared, Request, prepare
from worker_pool._store.sessions import SessionRow
from worker_pool._store.values import from_json
from worker_pool._tasks import NoAnswer, bounded
from worker_pool._upgrade.moving_in import follow_in_shared_home

log = logging.getLogger("worker_pool")


async def for_cli(
    context: PoolContext,
    row: SessionRow,
    generation: int,
    offer_tools: Callable[[Start], Awaitable[dict[str, str]]],
    schema: str | None,
) -> Job:
    """Return the job that starts the CLI. Raise `StartFailed` if the settings are at fault."""
    if row.pane is not None:
        return _for_terminal(context, row, row.pane)
    agent, folder = context.agents[row.agent], context.folder
    row = await finish_cut(context, row)
    row = await context.work_folders.prepare(await context.upgrader.before_start(row))
    gateway, inbox = context.gateways.open(row.id), str(folder.inbox(row.number))
    start = start_of(context, row, generation, gateway.get(FOLDER_VARIABLE))
    if (tools := await offer_tools(start)) and not gateway:
        raise OSError("the host's tools need a temporary folder, and none could be made")
    args, env = await args_and_env(context, row, start)
    sandbox = await resolve("sandbox", agent.sandbox, start, context.limits.start_timeout_s)
    if not isinstance(sandbox, Sandbox | None):
        raise StartFailed("the agent's sandbox function must give a Sandbox or None")
    model = row.model or agent.model
    instructions = (agent.instructions if row.instructions is None else row.instructions) or ""
    request = Request(
        agent=agent,
        start=start,
        command=_command(agent),
        args=args,
        env=env,
        sandbox=sandbox,
        pool_variables={
            "WORKER_POOL_STATE_DIR": str(folder.path),
            "WORKER_POOL_SESSION_ID": quote(row.id, safe=":/@ "),  # A variable can't hold a NUL.
            **gateway,
        },
        shares_home=row.shares_home and agent._kind.name == "acp",
        copies=agent._copies_for(model, instructions),
    )
    prepared = await context.start_threads.run(_prepare, context, row, request)
    for warning in prepared.warnings:
        log.warning("session %r: %s", row.id, warning)
    return RunCli(
        *_common(context, row),
        driver=agent._kind.name,
        command=request.command,
        args=prepared.args,
        env=prepared.env,
        cwd=os.path.realpath(start.cwd),
        folder=folder.session_path(row.number),
        resumable=agent.resumable,
        auth_method=agent.auth_method if isinstance(agent, Acp) else None,
        fresh_id=str(uuid.uuid4()),
        can_ask=context.has_somebody_to_ask,
        files_dir=inbox,
        tools=tools,
        tools_socket=f"{gateway[FOLDER_VARIABLE]}/tools" if tools else "",
        confinement=prepared.confinement,
        logins=prepared.logins,
        model=model,
        instructions=instructions,
        schema=schema,
    )


def start_of(context: PoolContext, row: SessionRow, generation: int, gateway: str | None) -> Start:
    folder = context.folder
    return Start(
        session_id=row.id,
        generation=generation,
        options=from_json(row.options_json),
        cwd=folder.cwd(row.number, row.cwd),
        home=str(folder.home(row.number)),
        shared_dirs=tuple(
            str(path) for path in (folder.inbox(row.number), gateway, folder.commands) if path
        ),
    )


async def args_and_env(
    context: PoolContext, row: SessionRow, start: Start
) -> tuple[list[str], dict[str, str | None]]:
    agent, timeout_s = context.agents[row.agent], context.limits.start_timeout_s
    args = await resolve("args", agent.args, start, timeout_s)
    env = await resolve("env", agent.env, start, timeout_s)
    return _words("args", args or ()), _variables(env or {})


async def for_recovery(
    context: PoolContext,
    row: SessionRow,
    turn: LiveTurn | None,
    delay_s: float,
    steers: Sequence[str],
) -> Job:
    await asyncio.sleep(delay_s)
    key, dispatch_time = (turn.key, turn.dispatched_at or 0) if turn else (None, 0)
    if row.pane is not None:
        terminal = _for_terminal(context, row, row.pane)
        return RecoverTerminal(
            *_common(context, row), key, dispatch_time, terminal, steers=[*steers]
        )
    row = await context.upgrader.before_recovery(await finish_cut(context, row))
    return Recover(*_common(context, row), key, dispatch_time, steers=[*steers])


def _prepare(context: PoolContext, row: SessionRow, request: Request) -> Prepared:
    launcher.install(str(context.folder.commands))
    try:
        prepared = prepare(request, context.folder, row.number, context.work_folders.work_dir)
    except InvalidRequest as error:
        raise StartFailed(str(error)) from None
    if request.shares_home and row.bookmark and row.old_cwd not in (None, row.cwd):
        home, cwd = prepared.env.get("HOME", os.path.expanduser("~")), request.start.cwd
        follow_in_shared_home(home, row.bookmark.conversation, str(row.old_cwd), cwd)
    return prepared


def for_orphan(context: PoolContext, row: SessionRow, keys: list[str]) -> Orphan | None:
    """Return how to attach to the worker that an earlier host left, if the store names one."""
    if not (row.worker and row.bookmark):
        return None
    lock_path, limits, _ = _common(context, row)
    can_ask, results = context.has_somebody_to_ask, row.bookmark.results
    attach = Attach([ATTACH_VERSION], limits, can_ask, results, keys)
    return Orphan(row.worker, lock_path, attach)


def _for_terminal(context: PoolContext, row: SessionRow, pane: str) -> FollowTerminal:
    patience_s = context.limits.start_timeout_s
    return FollowTerminal(*_common(context, row), pane, dict(os.environ), patience_s)


def _common(context: PoolContext, row: SessionRow) -> tuple[str, WorkerLimits, Bookmark | None]:
    limits = context.limits
    worker_limits = WorkerLimits(*(getattr(limits, field.name) for field in fields(WorkerLimits)))
    bookmark = row.bookmark and row.bookmark.moved_to(context.folder.session_path(row.number))
    return str(context.folder.session_lock(row.number)), worker_limits, bookmark


async def resolve(name: str, setting: Any, start: Start, timeout_s: float) -> Any:
    if not callable(setting):
        return setting
    try:
        return await bounded(lambda: setting(start), timeout_s)
    except NoAnswer:
        raise StartFailed(f"the agent's {name} function gave no answer") from None
    except StartFailed:
        raise
    except Exception as error:
        # The exception's text and its lines of code are left out, since they may hold credentials.
        problem = f"the agent's {name} function raised {type(error).__name__}"
        frames = traceback.extract_tb(error.__traceback__)
        places = "".join(f'\n  File "{f.filename}", line {f.lineno}, in {f.name}' for f in frames)
        log.error("session %r: %s%s", start.session_id, problem, places)
        raise StartFailed(problem) from None


def _command(agent: Agent) -> list[str]:
    given = agent.command or agent._kind.program
    program, *rest = _words("command", [given] if isinstance(given, str | os.PathLike) else given)
    # A relative path starts at the host's folder, but the worker will run in the session's.
    return [os.path.abspath(os.path.expanduser(program)) if "/" in program else program, *rest]


def _words(name: str, words: Any) -> list[str]:
    try:
        if not isinstance(words, str):
            return [os.fsdecode(word) for word in words]
    except TypeError:
        pass
    raise StartFailed(f"the agent's {name} must be a list of strings or paths")


def _variables(env: Any) -> dict[str, str | None]:
    if not isinstance(env, Mapping):
        raise StartFailed("the agent's env must be a mapping of names to strings")
    for name, value in env.items():
        if not (isinstance(name, str) and isinstance(value, str | os.PathLike | None)):
            raise StartFailed(f"{name!r} in the agent's env must be a string, a path or None")
    return {name: None if value is None else os.fsdecode(value) for name, value in env.items()}
