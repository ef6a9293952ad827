"""One turn lives through five restarts of its host, on each agent that can ask for approval."""

from functools import partial

import pytest

from tests.support.abilities import ABILITIES
from tests.support.contract import agents_with, mocked_agent, said
from tests.support.contract_bot import ContractBot, arguments_of
from tests.support.faults import submit_unread
from tests.support.host import hosted
from tests.support.processes import freeze, thaw
from tests.support.waiting import in_state, until
from worker_pool import AskUser

ASKING = [name for name in agents_with("asking_directive") if ABILITIES[name].has_model]


class BotWithButtons(ContractBot):
    async def approve(self, request):
        self._record(("approve", request))
        return AskUser()

    async def approval(self, request):
        self._record(("approval", request))
        return "the buttons"


def pool_of(session):
    return session._registry.__self__


async def press_allow(session, request_id):
    return await pool_of(session).answer(request_id, True)


async def work_in(session, cwd):
    await pool_of(session).session(session.id, cwd=cwd).wake()


async def knows_cli(session, cli_pid):
    return (await session.info()).cli_pid == cli_pid


@pytest.mark.parametrize("name", ASKING)
async def test_a_turn_lives_through_five_restarts(name, tmp_path, state_dir, cwd):
    can, calls = ABILITIES[name], []
    command = can.asking_command.format(file="made") + " && echo ran >> runs"
    with mocked_agent(name, tmp_path, args=can.args) as (agent, model):
        deploy = partial(hosted, state_dir, agent, bot=BotWithButtons, on_exit="detach")
        async with deploy() as host:
            await host.session("chat").apply(work_in, cwd)
            prompt = f"go {can.needs_approval(command)}"
            info = await submit_unread(host.session("chat"), state_dir, prompt)
            await host.kill()
        async with deploy() as host:
            await until(lambda: knows_cli(host.session("chat"), info.cli_pid))
        thaw(info.cli_pid)
        await until(lambda: model.requests)  # The CLI asks as soon as it has this answer.
        async with deploy() as host:
            (request,) = await until(lambda: arguments_of(host.calls, "approval"))
            await host.session("chat").send("Still there?")  # This follows the buttons' commit.
            calls += host.calls
            await host.kill()
        async with deploy() as host:
            (again,) = await until(lambda: arguments_of(host.calls, "approve"))
            assert (again.id, again.redelivered) == (request.id, True)
            assert (await host.session("chat").info()).state == "waiting"
        calls += host.calls
        assert not (cwd / "runs").exists()
        async with deploy() as host:
            await in_state(host.session("chat"), "waiting")
            freeze(info.worker_pid)
            assert await host.session("chat").apply(press_allow, request.id)
            await host.kill()
        calls += host.calls
        async with deploy() as host:
            thaw(info.worker_pid)
            (reply,) = await until(lambda: arguments_of(host.calls, "turn_ended"))
            assert not await host.session("chat").apply(press_allow, request.id)
            await host.session("chat").wait_dormant()
        calls += host.calls
    assert said(reply) == ("replied", "echo: go")
    assert (cwd / "runs").read_text() == "ran\n"
    assert [message.text for message in arguments_of(calls, "send", "t")] == ["echo: go"]
    assert len(arguments_of(calls, "approval")) == 1
