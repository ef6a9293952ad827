"""`demo --cluster`: moves a conversation between two nodes on this machine."""

import asyncio
import json
import os
import secrets
import shutil
import sys
import time
from asyncio.subprocess import DEVNULL, Process
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import click

from worker_pool._cli import options
from worker_pool._cli.demo_script import WORDS, Prompts, answer, print_row, print_step
from worker_pool._cli.text import CommandError
from worker_pool.cluster import Cluster, ClusterSession

START_TIMEOUT_S = 60


async def run(agent: str, prompts: Prompts, folder: Path) -> None:
    async with AsyncExitStack() as stack:
        print_step("1. Start a NATS server and two nodes, each in a process of its own")
        url = await _start_server(stack, folder)
        for name in "a", "b":
            await _start_node(stack, folder, name, url, agent)
        cluster = await stack.enter_async_context(Cluster(url))
        await _print_nodes(cluster)

        print_step(f"2. Start two sessions of the {agent} agent, and tell each a word")
        chats = [cluster.session(f"chat-{number}") for number in (1, 2)]
        for chat, word in zip(chats, WORDS, strict=False):
            stack.push_async_callback(chat.delete)  # A real CLI writes in the user's home.
            await _ask(chat, prompts.remember.format(word))

        chat, home = chats[0], await _home(chats[0])
        print_step(f"3. Drain node {home}, while {chat.id} is in the middle of a turn there")
        turn, began = await chat.submit(prompts.long), time.monotonic()
        await cluster.drain_node(home)
        seconds, reply = time.monotonic() - began, await turn
        print_row(chat.id, reply.outcome, "cyan", f"on node {home}  {answer(reply)}")
        print_row(chat.id, "moved", "green", f"to node {await _home(chat)} in {seconds:.1f} s\n")
        await _print_nodes(cluster)

        print_step(f"4. Ask {chat.id} for its word: it goes on, with its context")
        await _ask(chat, prompts.recall)
        click.echo()


async def _ask(chat: ClusterSession, prompt: str) -> None:
    reply = await chat.ask(prompt)
    print_row(chat.id, reply.outcome, "cyan", f"on node {await _home(chat)}  {answer(reply)}")


async def _home(chat: ClusterSession) -> str:
    info = await chat.info()
    assert info and info.node
    return info.node


async def _print_nodes(cluster: Cluster) -> None:
    for node in await cluster.nodes():
        state, colour = ("drained", "yellow") if node.draining else ("up", "green")
        print_row(f"node {node.name}", state, colour, f"{node.sessions} sessions")


async def _start_server(stack: AsyncExitStack, folder: Path) -> str:
    """Return its URL. It needs a token, or any user of this machine could run an agent on it."""
    if not (program := shutil.which("nats-server")):
        raise CommandError("nats-server is not on the PATH: install it, or run scripts/demo")
    token, config, log = secrets.token_hex(16), folder / "nats.conf", folder / "nats.log"
    settings = {"listen": "127.0.0.1:-1", "authorization": {"token": token}}
    config.write_text(json.dumps(settings))
    words = [program, "-c", str(config), "-js", "-sd", str(folder), "--ports_file_dir", str(folder)]
    server = await stack.enter_async_context(_running(words, log))
    await _until_ready(
        server, log, lambda: any(one.stat().st_size for one in folder.glob("*.ports"))
    )
    [url] = json.loads(next(folder.glob("*.ports")).read_text())["nats"]
    return str(url).replace("://", f"://{token}@")


async def _start_node(stack: AsyncExitStack, folder: Path, name: str, url: str, agent: str) -> None:
    words = [sys.executable, "-P", "-m", "worker_pool._cli", "serve", "--node", name]
    words += ["--agent", agent, "--state-dir", f"{folder}/{name}/state"]
    words += ["--work-dir", f"{folder}/{name}/work", "--on-term", "drain"]
    log = folder / f"{name}.log"
    node = await stack.enter_async_context(_running(words, log, {options.NATS_VARIABLE: url}))
    await _until_ready(node, log, lambda: "serving on" in log.read_text())


@asynccontextmanager
async def _running(
    words: Sequence[str], log: Path, env: dict[str, str] | None = None
) -> AsyncIterator[Process]:
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            *words,
            stdin=DEVNULL,
            stderr=output,
            env=os.environ | (env or {}),
            process_group=0,  # Ctrl-C must leave it running until the sessions are deleted.
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


async def _until_ready(process: Process, log: Path, is_ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while not is_ready():
        if process.returncode is not None or time.monotonic() > deadline:
            raise CommandError(f"a process of the demo did not start: {log.read_text()[-500:]}")
        await asyncio.sleep(0.02)
