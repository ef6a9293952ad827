"""The contract for a chat's features when the worker or the host is killed at the worst moment.

The host is another process. An agent's cases share one conversation, so each kill costs one start.
"""

from contextlib import AsyncExitStack, asynccontextmanager, chdir
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest
import pytest_asyncio

import bridge
from tests.support import faults
from tests.support.abilities import ABILITIES
from tests.support.contract import AGENTS, LiveSession, mocked_agent, said
from tests.support.contract_bot import (
    PNG,
    ContractBot,
    arguments_of,
    asks_the_question,
    cancel_turn,
    has_image,
    held_turn,
    reply_to,
    steer_written,
)
from tests.support.host import hosted
from tests.support.processes import freeze, thaw
from tests.support.waiting import until

pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.parametrize("victim", ["worker", "host"]),
]
CRASHED = ("interrupted", "crashed")


async def has_caught_up(worker_pid):
    """Return once the worker has nothing left to do but wait."""
    await until(lambda: psutil.Process(worker_pid).status() == psutil.STATUS_SLEEPING)


class HostedLive(LiveSession):
    """A live session whose host can be killed, and is then replaced."""

    def __init__(self, name, agent, model, cwd):
        super().__init__(name, None, model, cwd)
        self._agent, self._hosts, self._stack = agent, [], AsyncExitStack()

    async def start_host(self):
        host = hosted(self.state_dir, self._agent, bot=ContractBot, **faults.PATIENT)
        with chdir(self.cwd):
            self._hosts.append(await self._stack.enter_async_context(host))
        self.chat = self._hosts[-1].session("chat")

    async def close(self):
        await self._stack.aclose()

    async def kill(self, victim, info=None):
        if victim == "worker":
            await faults.kill((info or await self.chat.info()).worker_pid)
        else:
            await self._hosts[-1].kill()
            await self.start_host()

    async def reply(self, turn_id):
        """Return the turn's reply, once the sink has heard of its end and so of its messages."""
        reply = await self.chat.apply(reply_to, turn_id)
        await until(lambda: self.got("turn_ended", turn_id))
        assert {ended.outcome for ended in self.got("turn_ended", turn_id)} == {reply.outcome}
        sent = {message.key for message in self.got("send", turn_id) if message.kind == "reply"}
        assert len(sent) == (reply.outcome == "replied")
        return reply

    def got(self, method, turn_id=None):
        return arguments_of([call for host in self._hosts for call in host.calls], method, turn_id)

    async def times_heard(self, text):
        """Return how often the text is in the conversation, as the next turn finds it."""
        reply = await self.chat.ask("what was said? {{say:nothing}}")
        assert (*said(reply), reply.context_lost) == ("replied", "nothing", False)
        return (await self.context()).count(text)

    def last_turn_on_disk(self, info):
        return list(bridge.read_turns(info.transcript_path, self.can.format))[-1]

    @asynccontextmanager
    async def frozen_cli(self):
        """Stop the CLI's own process during the block, and yield the session's info."""
        info = await self.chat.info()
        freeze(info.cli_pid)
        try:
            yield info
        finally:
            thaw(info.cli_pid)


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=AGENTS)
async def shared(request, tmp_path_factory):
    name, folder = request.param, tmp_path_factory.mktemp("kills")
    with mocked_agent(name, folder, args=ABILITIES[name].args) as (agent, model):
        live = HostedLive(name, agent, model, folder / "work")
        try:
            await live.start_host()
            yield live
        finally:
            await live.close()


@pytest_asyncio.fixture(loop_scope="module")
async def live(shared):
    assert said(await shared.chat.ask("ready?")) == ("replied", "echo: ready?")
    return shared


async def test_each_kind_of_waiting_prompt_runs_once_and_a_written_steer_at_most_once(live, victim):
    def words(kind):
        return f"{{{{say:ok}}}} {kind} past the {victim}"

    (source := live.cwd / f"{victim}.png").write_bytes(PNG)
    async with held_turn(live) as held:
        steer = await live.chat.submit(words("steered"), when_busy="steer")
        if live.can.steers:
            await steer_written(live)
        with_file = await live.chat.submit(words("attached"), files=[source])
        source.unlink()
        burst = [await live.chat.submit(words(n), when_busy="merge") for n in ("first", "second")]
        cancelled = await live.chat.submit(words("cancelled"))
        await live.chat.apply(cancel_turn, cancelled)
        when = datetime.now(UTC) + timedelta(seconds=1)
        scheduled = await live.chat.submit(words("scheduled"), not_before=when)
        await live.kill(victim)

    # Without its host, a worker finishes the turn. Without its worker, the turn is cut off.
    assert (await live.reply(held)).outcome == {"host": "replied", "worker": "interrupted"}[victim]
    assert [said(await live.reply(turn)) for turn in (with_file, *burst, cancelled, scheduled)] == [
        *[("replied", "ok"), ("merged", ""), ("replied", "ok")],
        *[("interrupted", "stopped"), ("replied", "ok")],
    ]
    steered = await live.reply(steer)
    if not live.can.steers:
        assert said(steered) == ("replied", "ok")
    elif victim == "host":
        assert (steered.outcome, steered.merged_into) == ("merged", held)
    times_steered = await live.times_heard(f"steered past the {victim}")
    assert times_steered in ([0, 1] if steered.outcome == "interrupted" else [1])
    context = await live.context()
    kinds = ("attached", "first", "second", "scheduled", "cancelled")
    assert [context.count(f"{kind} past the {victim}") for kind in kinds] == [1, 1, 1, 1, 0]
    assert source.name in context
    if live.can.has_model:
        assert has_image(live.model.requests[-1]) == live.can.sees_images


async def test_a_steer_that_was_answered_unseen_is_merged_and_not_run_again(live, victim):
    live.needs("steers")
    text = f"steered unseen by the {victim}"
    async with held_turn(live) as held:
        info = await live.chat.info()
        steer = await live.chat.submit(text, when_busy="steer")
        await steer_written(live)
        if not live.can.has_model:  # The demo agent's tool ends only when its worker says so.
            await live.kill("host")
        else:
            await has_caught_up(info.worker_pid)
            freeze(info.worker_pid)
    if live.can.has_model:
        await until(lambda: live.last_turn_on_disk(info).text not in ("", "echo: ready?"))
        await live.kill(victim, info)
        thaw(info.worker_pid)
    assert (await live.reply(held)).outcome == "replied"
    steered = await live.reply(steer)
    assert (steered.outcome, steered.merged_into) == ("merged", held)


async def test_a_running_burst_ends_once_and_its_preview_is_replaced_or_discarded(live, victim):
    async with held_turn(live):
        first = await live.chat.submit(f"the yak of the {victim}", when_busy="merge")
        seconds = 2 if victim == "host" else 10
        last = await live.chat.submit(f"and more {{{{slow:{seconds}}}}}", when_busy="merge")
    # A call that carries the preview's id shows that the id is stored.
    shown = await until(lambda: [one for one in live.got("preview", last) if one.platform_id])
    await live.kill(victim)
    reply, carried = await live.reply(last), await live.reply(first)
    assert (carried.outcome, carried.merged_into) == ("merged", last)
    if victim == "host":
        assert reply.text.split() == f"echo: the yak of the {victim} and more".split()
        assert {message.replaces for message in live.got("send", last)} == {shown[0].platform_id}
    else:
        assert said(reply) == CRASHED
        discarded = await until(lambda: live.got("discard_preview", last))
        assert discarded[0].platform_id == shown[0].platform_id
    assert [one.platform_id for one in live.got("preview", last)].count(None) == 1
    await live.times_heard("")
    firsts = [request for request in live.model.requests if not request.continues_turn]
    assert sum(f"yak of the {victim}" in request.prompts[-1] for request in firsts) <= 1


async def test_a_question_ends_only_with_its_worker_and_a_remembered_yes_and_a_file_last(
    live, victim
):
    creating = live.can.create(f"always-{victim}")
    await live.chat.ask(creating)
    prompt = f"choose {live.can.question}" if live.can.question else "{{slow:1}}"
    turn = await live.chat.submit(prompt)
    if live.can.question:
        (request,) = await until(lambda: live.got("approve", turn))
        assert asks_the_question(request)
    before = len(live.got("send_file"))
    name = "slow.txt" if victim == "host" else "quick.txt"
    live.chat.begin("send", files=[(name, b"figures")])
    await until(lambda: len(live.got("send_file")) > before)
    await live.kill(victim)

    if live.can.question and victim == "host":
        await until(lambda: [one for one in live.got("approve", turn) if one.redelivered])
        await live.chat.interrupt()
    reply = await live.reply(turn)
    if live.can.question and victim == "worker":
        assert said(reply) == CRASHED
    asked = len(live.got("approve"))
    assert said(await live.chat.ask(creating)) == ("replied", "echo: go")
    assert len(live.got("approve")) == asked
    tries = live.got("send_file")[before:]
    assert {(message.key, data) for message, data in tries} == {(tries[0][0].key, b"figures")}
    assert [message.redelivered for message, _ in tries] == [False, True][: 1 + (victim == "host")]


async def test_a_cancel_that_the_cli_has_not_read_still_holds(live, victim):
    turn = await live.chat.submit(f"the gnu of the {victim} " * 5 + "{{slow:30}}")
    await until(lambda: live.got("preview", turn))
    async with live.frozen_cli() as info:
        live.chat.begin(cancel_turn, turn)
        await live.chat.history()  # The host takes its calls in order.
        await has_caught_up(info.worker_pid)
        await live.kill(victim, info)
    assert (await live.reply(turn)).outcome == "interrupted"
    await live.times_heard("")
    assert sum(f"gnu of the {victim}" in one.prompts[-1] for one in live.model.requests) <= 1


async def test_a_compaction_that_was_finished_unseen_ends_once(live, victim):
    live.needs("compaction_mark")
    await live.chat.ask("something to sum up {{big:100}}")
    mark = live.can.compaction_mark
    before = (await live.transcript()).count(mark)
    async with live.frozen_cli() as info:
        turn = await live.chat.compact()
        await until(lambda: faults.notes(live.state_dir).get("compaction"))
        await has_caught_up(info.worker_pid)
        if victim == "worker":
            freeze(info.worker_pid)
        else:
            await live.kill("host")
    if victim == "worker":
        await until(lambda: Path(info.transcript_path).read_text().count(mark) > before)
        await live.kill("worker", info)
    assert said(await live.reply(turn)) in [("silent", ""), CRASHED][: 1 + (victim == "worker")]
    await live.times_heard("")
    assert (await live.transcript()).count(mark) == before + 1
