"""Pauses a turn or a retirement at one step, kills a process there, and checks the outcome."""

import os
from contextlib import asynccontextmanager
from dataclasses import replace

import psutil

from tests.support import faults
from tests.support.faults import NEVER_ENDS, PATIENT
from tests.support.host import hosted
from tests.support.processes import freeze, thaw
from tests.support.sinks import Recorder
from tests.support.waiting import in_state, until
from worker_pool import Limits, Pool
from worker_pool._host.context import FILE_THREADS

VICTIMS = ("cli", "worker", "template", "host", "all")
EXPECTED_OUTCOMES = {
    "starting": "replied replied replied replied replied",
    "dispatched": "replied replied replied replied replied",
    "written": "replied crashed replied replied crashed",
    "running": "crashed crashed stopped stopped crashed",
    "answered": "replied replied replied replied replied",
    "reported": "replied replied replied replied replied",
    "asked_to_retire": "replied replied replied replied replied",
    "stopping_its_cli": "replied replied replied replied replied",
}
"""The turn's outcome for each step, in the order of `VICTIMS`."""
PROMPT = "the prompt under test"
NEEDS_INTERRUPT = {("running", "template"), ("running", "host")}
"""The turn survives these kills, so the test has to interrupt it."""

STOPS_AT_ITS_FIRST_START = 'mkdir once 2>/dev/null && echo $$ >pid && kill -STOP $$; exec "$@"'
LINGERS_AT_ITS_FIRST_EXIT = """
mkdir once 2>/dev/null || exec "$@"
trap ': >stopping; until [ -e released ]; do sleep 0.01; done; exit' TERM
exec 3<&0; "$@" <&3 & wait
"""


class PausedSession:
    """A session in another process. Each step is a method that pauses the turn `t` there."""

    def __init__(self, host, agent, state_dir, cwd):
        self.host, self.agent, self.state_dir, self.cwd = host, agent, state_dir, cwd
        self.chat = host.session("chat")
        self.pids = {}

    def runs(self):
        return faults.runs(self.state_dir.parent, PROMPT)

    async def starting(self):
        await self.chat.submit(PROMPT, turn_id="t")
        (cli,) = await faults.pids_in(self.cwd / "pid")
        await until(lambda: psutil.Process(cli).status() == psutil.STATUS_STOPPED)
        self._note_pids((await self.chat.info()).worker_pid, cli)

    async def dispatched(self):
        info = await self._wake()
        freeze(info.worker_pid)
        await self.chat.submit(PROMPT, turn_id="t")
        await self.chat.history()  # The store serves this call after it has stored the dispatch.

    async def written(self):
        await self._wake()
        await faults.submit_unread(self.chat, self.state_dir, PROMPT)

    async def running(self):
        await self._wake()
        await self.chat.submit(NEVER_ENDS + PROMPT, turn_id="t")
        await until(self.runs)

    async def answered(self):
        await self._wake()
        await faults.submit_unheard(self.chat, self.state_dir, PROMPT)

    async def reported(self):
        await self.written()
        freeze(self.host.pid)
        thaw(self.pids["cli"])
        await until(lambda: faults.logged_results(self.state_dir))

    async def asked_to_retire(self):
        """Force a suspend while the worker has not read the answer."""
        info = await self._wake()
        processes = faults.tree(info.cli_pid)
        for pid in processes:
            freeze(pid)
        await faults.submit_unread(self.chat, self.state_dir, PROMPT)
        freeze(info.worker_pid)
        for pid in processes:
            thaw(pid)
        await until(lambda: faults.has_answered(self.state_dir.parent, PROMPT))
        self.chat.begin("suspend", force=True)
        await in_state(self.chat, "retiring")

    async def stopping_its_cli(self):
        await self.asked_to_retire()
        thaw(self.pids["worker"])
        await until((self.cwd / "stopping").exists)

    async def _wake(self):
        await self.chat.wake()
        info = await self.chat.info()
        self._note_pids(info.worker_pid, info.cli_pid)
        return info

    def _note_pids(self, worker, cli):
        template = faults.template_of(worker)
        self.pids = {"host": self.host.pid, "template": template, "worker": worker, "cli": cli}


async def kill_at(step, victim, agent, state_dir, cwd):
    """Return the turn's reply, having checked that it ran at most once and that nothing leaked."""
    script = {
        "starting": STOPS_AT_ITS_FIRST_START,
        "asked_to_retire": LINGERS_AT_ITS_FIRST_EXIT,
        "stopping_its_cli": LINGERS_AT_ITS_FIRST_EXIT,
    }.get(step)
    if script:
        command = [os.fspath(agent.command)] if agent.command else faults.DEMO
        agent = replace(agent, command=faults.wrapped(script, command))
    async with hosted(state_dir, agent, sink="records", **PATIENT) as host:
        at_rest = await host.apply(faults.count_resources)
        at_rest["threads on demand"] = FILE_THREADS + 1  # One more measures memory.
        paused = PausedSession(host, agent, state_dir, cwd)
        await getattr(paused, step)()
        await faults.kill(*(paused.pids.values() if victim == "all" else [paused.pids[victim]]))
        for pid in paused.pids.values():
            thaw(pid)
        (cwd / "released").touch()
        async with _surviving_pool(paused, victim, at_rest) as (chat, offered):
            reply = await _finish_turn(chat, paused, interrupt=(step, victim) in NEEDS_INTERRUPT)
            await until(lambda: any(message.turn_id == "next" for message in offered))
    keys = {message.key for message in [*host.offered, *offered] if message.turn_id == "t"}
    assert len(keys) == (reply.outcome == "replied")
    assert paused.runs() == 1 if reply.outcome == "replied" else paused.runs() <= 1
    return reply


@asynccontextmanager
async def _surviving_pool(paused, victim, at_rest):
    if victim in ("host", "all"):
        await paused.host.kill()
        sink, limits = Recorder(), Limits(**PATIENT)
        pool = Pool(paused.agent, state_dir=paused.state_dir, sink=sink, limits=limits)
        async with faults.no_leaks(), pool:
            yield pool.session("chat"), sink.offered
    else:
        yield paused.chat, paused.host.offered
        await faults.wait_for_release(at_rest, lambda: paused.host.apply(faults.count_resources))


async def _finish_turn(chat, paused, *, interrupt):
    await chat.submit("and the next", turn_id="next")
    if interrupt:
        await chat.interrupt()
    reply = await chat.ask(PROMPT, turn_id="t")
    following = await chat.ask("and the next", turn_id="next")
    assert (following.text, following.context_lost) == ("echo: and the next", False)
    await chat.suspend()
    await chat.wait_dormant()
    await faults.gone(paused.pids["worker"], paused.pids["cli"])
    return reply


def expected_outcome(step, victim):
    return EXPECTED_OUTCOMES[step].split()[VICTIMS.index(victim)]


def outcome_of(reply):
    """Return "replied", or the error code of an interrupted turn."""
    if reply.outcome == "replied":
        assert reply.text == f"echo: {PROMPT}"
        return "replied"
    assert reply.outcome == "interrupted"
    return reply.error.code
