"""Writes the job for a session's next worker."""

import asyncio
import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any
from urllib.parse import quote

from worker_pool._agents import Agent, Start
from worker_pool._errors import StartFailed
from worker_pool._gateway_protocol import FOLDER_VARIABLE
from worker_pool._host.context import PoolContext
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
from worker_pool._store.sessions import SessionRow
from worker_pool._store.values import from_json
from worker_pool._tasks import NoAnswer, bounded


async def for_cli(context: PoolContext, row: SessionRow, generation: int) -> Job:
    """Return the job that starts the CLI. Raise `StartFailed` if the settings are at fault."""
    if row.pane is not None:
        return _for_terminal(context, row, row.pane)
    agent = context.agents[row.agent]
    row = await context.work_folders.prepare(row)
    gateway = context.gateways.open(row.id)
    shared_dirs = (str(context.folder.inbox(row.number)), gateway.get(FOLDER_VARIABLE))
    start = Start(
        session_id=row.id,
        generation=generation,
        options=from_json(row.options_json),
        cwd=row.cwd,
        shared_dirs=tuple(filter(None, shared_dirs)),
    )
    args = await _resolve("args", agent.args, start, context.limits.start_timeout_s)
    env = await _resolve("env", agent.env, start, context.limits.start_timeout_s)
    session_variables = {
        "WORKER_POOL_STATE_DIR": str(context.folder.path),
        "WORKER_POOL_SESSION_ID": quote(row.id, safe=":/@ "),  # A variable can't hold a NUL.
        **gateway,
    }
    return RunCli(
        *_common(context, row),
        driver=agent._name,
        command=_command(agent),
        args=_words("args", args or ()),
        env=_merged_env(os.environ | session_variables, env or {}),
        cwd=row.cwd,
        data_dir=str(context.folder.agent_data(agent._name)),
        resumable=agent.resumable,
        fresh_id=str(uuid.uuid4()),
        can_ask=context.has_somebody_to_ask,
        files_dir=str(context.folder.inbox(row.number)),
        own_folder=row.own_folder,
        transcript_copy=_transcript_copy(context, row),
    )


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
    copy = _transcript_copy(context, row)
    return Recover(
        *_common(context, row), key, dispatch_time, transcript_copy=copy, steers=[*steers]
    )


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
    return str(context.folder.session_lock(row.number)), worker_limits, row.bookmark


def _transcript_copy(context: PoolContext, row: SessionRow) -> str:
    if row.bookmark is None:
        return ""
    return str(context.folder.transcript_copy(row.number, row.bookmark.conversation))


async def _resolve(name: str, setting: Any, start: Start, timeout_s: float) -> Any:
    if not callable(setting):
        return setting
    try:
        return await bounded(lambda: setting(start), timeout_s)
    except NoAnswer:
        raise StartFailed(f"the agent's {name} function gave no answer") from None
    except Exception as error:
        # The exception's text is left out, since it may hold credentials.
        raise StartFailed(f"the agent's {name} function raised {type(error).__name__}") from None


def _command(agent: Agent) -> list[str]:
    given = agent.command or agent._program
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


def _merged_env(base: dict[str, str], env: Any) -> dict[str, str]:
    if not isinstance(env, Mapping):
        raise StartFailed("the agent's env must be a mapping of names to strings")
    for name, value in env.items():
        if not (isinstance(name, str) and isinstance(value, str | os.PathLike | None)):
            raise StartFailed(f"{name!r} in the agent's env must be a string, a path or None")
    return {
        name: os.fsdecode(value) for name, value in {**base, **env}.items() if value is not None
    }
