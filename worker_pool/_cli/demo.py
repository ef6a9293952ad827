"""`demo`: suspends idle and busy sessions, and resumes one. Every figure is measured."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

import click

from worker_pool import (
    Event,
    Pool,
    PoolError,
    Session,
    SuspendOutcome,
    TurnEnded,
    WorkerRetired,
)
from worker_pool._agents import AGENTS
from worker_pool._cli.demo_script import (
    DEMO_PROMPTS,
    MODEL_PROMPTS,
    WORDS,
    Prompts,
    answer,
    print_row,
    print_step,
)
from worker_pool._cli.settings import BUILT_IN, make_limits
from worker_pool._cli.text import CommandError, size

BUSY_SESSIONS = 2
LIMITS = {"turn_timeout_s": 180}


@click.command("demo")
@click.option(
    "--agent",
    type=click.Choice(BUILT_IN),
    default="demo",
    help="Default: demo, which needs no account. A real one spends eight short turns.",
)
@click.option("--cluster", is_flag=True, help="Move a session between two nodes instead.")
def demo_command(agent: str, cluster: bool) -> None:
    """Show a suspend of busy sessions, and a resume."""
    if cluster:
        from worker_pool._cli import demo_cluster  # It needs NATS, which is optional.
    run = demo_cluster.run if cluster else _run
    prompts = DEMO_PROMPTS if agent == "demo" else MODEL_PROMPTS
    with tempfile.TemporaryDirectory(prefix="worker-pool-demo-") as folder:
        try:
            asyncio.run(run(agent, prompts, Path(folder)))
        except PoolError as error:
            raise CommandError(str(error)) from None


async def _run(agent: str, prompts: Prompts, folder: Path) -> None:
    (cwd := folder / "work").mkdir()
    pool = Pool(AGENTS[agent](), state_dir=folder / "state", limits=make_limits(LIMITS))
    async with pool:
        chats = [pool.session(f"chat-{n}", cwd=cwd) for n in range(1, len(WORDS) + 1)]
        try:
            print_step(f"1. Start {len(chats)} sessions of the {agent} agent, and tell each a word")
            memory_bytes = await _start(pool, chats, prompts)
            print_step(f"2. Suspend them all, while {BUSY_SESSIONS} are in the middle of a turn")
            await _suspend(pool, chats[-BUSY_SESSIONS:], prompts)
            left = [info.memory_bytes or 0 for info in await pool.sessions(live_only=True)]
            freed = click.style(f"{size(memory_bytes - sum(left))} freed", bold=True)
            click.echo(f"\n   {freed}; {len(left)} workers left")
            print_step(f"3. Ask {chats[0].id} for its word: it resumes, with its context")
            await _resume(chats[0], prompts)
        finally:  # Otherwise a real CLI's transcripts would stay in the user's home.
            await asyncio.gather(*(chat.delete() for chat in chats))


async def _start(pool: Pool, chats: list[Session], prompts: Prompts) -> int:
    asks = (
        chat.ask(prompts.remember.format(word)) for chat, word in zip(chats, WORDS, strict=True)
    )
    answers = {reply.session_id: answer(reply) for reply in await asyncio.gather(*asks)}
    infos = sorted(await pool.sessions(), key=lambda info: info.id)
    for info in infos:
        print_row(info.id, info.state, None, f"{size(info.memory_bytes):>6}  {answers[info.id]}")
    return sum(info.memory_bytes or 0 for info in infos)


async def _suspend(pool: Pool, busy: list[Session], prompts: Prompts) -> None:
    events = pool.events()
    await asyncio.gather(*(chat.submit(prompts.long) for chat in busy))
    results = await pool.suspend_all(reason="demo")
    awaited = (SuspendOutcome.SUSPENDED, SuspendOutcome.DEFERRED)
    for result in sorted(results, key=lambda result: result.session_id):
        if result.outcome is not SuspendOutcome.SUSPENDED:
            remark = "busy, so it finishes its turn first" if result.outcome in awaited else ""
            print_row(result.session_id, result.outcome, "yellow", remark)
    await _follow(events, {one.session_id for one in results if one.outcome in awaited})


async def _follow(events: AsyncIterator[Event], live: set[str]) -> None:
    while live:
        match await anext(events):
            case TurnEnded(reply=reply):
                print_row(reply.session_id, reply.outcome, "cyan", answer(reply))
            case WorkerRetired(session_id=id, retirement=retirement, barrier_seconds=seconds):
                barrier = "missed" if seconds is None else f"in {seconds * 1000:.1f} ms"
                gone = f"processes gone in {retirement.seconds * 1000:.0f} ms"
                print_row(id, "suspended", "green", f"flush barrier {barrier}, {gone}")
                live.discard(id)


async def _resume(chat: Session, prompts: Prompts) -> None:
    began = time.monotonic()
    await chat.wake()
    ready = f"a new process, ready in {(time.monotonic() - began) * 1000:.0f} ms"
    print_row(chat.id, "resumed", "green", ready)
    reply = await chat.ask(prompts.recall)
    print_row(chat.id, reply.outcome, "cyan", answer(reply))
    click.echo()
