"""`serve`: runs a pool and its control API until a signal ends it."""

import asyncio
import logging
import os
import signal
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from worker_pool import Agent, Pool, PoolError, control
from worker_pool._agents import AGENTS
from worker_pool._cli import options, settings
from worker_pool._cli.settings import Settings
from worker_pool._cli.text import CommandError, paragraphs

if TYPE_CHECKING:
    from worker_pool.cluster import Node

TOKEN_VARIABLE = "WORKER_POOL_TOKEN"

log = logging.getLogger("worker_pool")


@click.command("serve")
@click.option("--state-dir", metavar="DIR", help=options.STATE_DIR_HELP)
@click.option("--work-dir", metavar="DIR", help="Give each new session a folder of its own here.")
@click.option("--config", type=click.Path(path_type=Path), help="A TOML file of agents and limits.")
@click.option(
    "--agent",
    "agents",
    type=click.Choice(settings.BUILT_IN),
    multiple=True,
    help="An agent to offer; the first is the default. Default: the file's, or demo.",
)
@click.option("--limit", "limits", metavar="NAME=VALUE", multiple=True, help="As in max_live=50.")
@click.option("--port", type=int, help=f"Serve TCP too, with the token in ${TOKEN_VARIABLE}.")
@click.option("--host", metavar="ADDRESS", help="The address for TCP. Default: 127.0.0.1.")
@click.option("--outbox", is_flag=True, help="Keep messages until an HTTP client has sent them.")
@click.option("--approvals", is_flag=True, help="Let HTTP clients answer requests for approval.")
@click.option("--tools", is_flag=True, help="Let HTTP clients declare tools, and run the calls.")
@click.option(
    "--on-term",
    type=click.Choice(["detach", "drain"]),
    help="What SIGTERM does. Default: the file's, or detach.",
)
@click.option("--node", metavar="NAME", help="Run as this node of a cluster.")
@options.nats
def serve_command(
    state_dir: str | None,
    work_dir: str | None,
    config: Path | None,
    agents: tuple[str, ...],
    limits: tuple[str, ...],
    port: int | None,
    host: str | None,
    outbox: bool,
    approvals: bool,
    tools: bool,
    on_term: str | None,
    node: str | None,
    nats: str | None,
    cluster: str,
) -> None:
    """Run a pool and its control API, alone or as a node of a cluster.

    SIGTERM detaches: busy workers go on, and the next `serve` attaches to them.
    With `--on-term drain` it first waits for them, or for a second SIGTERM. Ctrl-C interrupts them.
    """
    file = settings.read(config) if config else Settings()
    if state_dir is None and not os.environ.get(options.STATE_DIR_VARIABLE):
        state_dir = file.state_dir
    tcp = _tcp(file.port if port is None else port, file.host if host is None else host)
    work_dir = file.work_dir if work_dir is None else work_dir
    if node is None and nats is not None:
        raise click.UsageError("--nats needs --node, the name of this node")
    if node is not None and (outbox or approvals or tools):
        raise click.UsageError(
            "a node's bots are its sink, approver and tools: drop --outbox, --approvals, --tools"
        )
    if node is not None and work_dir is None:
        raise click.UsageError("a node needs --work-dir, so that a session's folder can move")
    _log_to_stderr()
    try:
        offered = _agents(agents, file.agents)
        common: dict[str, Any] = {
            "state_dir": options.folder(state_dir),
            "work_dir": work_dir,
            "limits": settings.make_limits(file.limits | dict(map(settings.parse_limit, limits))),
            "on_exit": "detach",
        }
        if node is None:
            sink = control.Outbox(**file.outbox) if outbox else None
            approver = control.ApprovalQueue() if approvals else None
            queue = control.ToolQueue(common["state_dir"]) if tools else None
            pool = Pool(offered, sink=sink, approver=approver, tools=queue or (), **common)
            member, serving = None, tcp | {"outbox": sink, "approvals": approver, "tools": queue}
        else:
            from worker_pool.cluster import Node

            member = Node(options.nats_url(nats), offered, node=node, name=cluster, **common)
            pool, serving = member.pool, tcp | {"is_node": True}
        drains = (on_term or file.on_term) == "drain"
        asyncio.run(_serve(pool, member, list(offered), serving, drains=drains))
    except PoolError as error:
        raise CommandError(str(error)) from None


def _agents(named: tuple[str, ...], in_file: dict[str, Agent]) -> dict[str, Agent]:
    """Put the agents of `--agent` first. They keep any settings that the file gives them."""
    return ({name: AGENTS[name]() for name in named} | in_file) or {"demo": AGENTS["demo"]()}


def _tcp(port: int | None, host: str | None) -> dict[str, Any]:
    token = os.environ.pop(TOKEN_VARIABLE, "").strip()  # Agents must not inherit the token.
    if port is None:
        if host is not None:
            raise CommandError("a host is for TCP: give a port too")
        return {}
    if not token:
        raise CommandError(f"TCP needs a bearer token: put one in {TOKEN_VARIABLE}")
    return {"port": port, "token": token} | ({} if host is None else {"host": host})


async def _serve(
    pool: Pool, node: "Node | None", agents: list[str], serving: dict[str, Any], *, drains: bool
) -> None:
    terminated, loop = asyncio.Event(), asyncio.get_running_loop()

    async def run() -> None:
        async with node or pool, control.serve(pool, **serving) as listening:
            port = "" if listening.port is None else f" and on TCP port {listening.port}"
            log.info("agents, the default first: %s", ", ".join(agents))
            role = f", as node {node.name!r}" if node else ""
            log.info("serving on %s%s%s", listening.socket_path, port, role)
            await (
                _first_of(terminated.wait(), node.serve_forever()) if node else terminated.wait()
            )
            if drains and await _drain(pool, terminated):
                return
            log.info("detaching: busy workers go on, for the next pool to attach to")

    def interrupt() -> None:
        log.info("interrupting the running turns")
        pool.on_exit = "interrupt"
        running.cancel()  # Cancellation makes the pool skip shutdown_grace_s.

    running = asyncio.create_task(run())
    loop.add_signal_handler(signal.SIGTERM, terminated.set)
    loop.add_signal_handler(signal.SIGINT, interrupt)
    with suppress(asyncio.CancelledError):
        await running


async def _drain(pool: Pool, terminated: asyncio.Event) -> bool:
    """Return True once the pool is drained, or False if another SIGTERM comes first."""
    log.info("draining: running turns and sends finish first, unless another SIGTERM comes")
    terminated.clear()
    if await _first_of(pool.drain(), terminated.wait()) != 0:
        return False
    pool.on_exit = "interrupt"  # No turn is left to cut, and this way no process outlives `serve`.
    return True


async def _first_of(*waits: Coroutine[Any, Any, object]) -> int:
    """Return the index of the first to end, or raise its error. The others are cancelled."""
    tasks = [asyncio.create_task(wait) for wait in waits]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    index = min(map(tasks.index, done))
    tasks[index].result()
    return index


class _EscapingFormatter(logging.Formatter):
    """Escapes control characters, since a line of the log may quote a CLI's error output."""

    def format(self, record: logging.LogRecord) -> str:
        return paragraphs(super().format(record))


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
