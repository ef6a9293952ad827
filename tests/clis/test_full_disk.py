"""A disk that really fills, under the real Claude Code, loses nothing in silence."""

import pytest

from tests.support import real_clis
from tests.support.contract import mocked_agent
from tests.support.sinks import Recorder
from tests.support.small_disk import filled, run_on_small_disk
from tests.support.waiting import speaking, until
from worker_pool import Limits, Pool, StoreError


async def the_state_folder_and_home_fill_during_a_turn(disk, elsewhere):
    sink, answer = Recorder(), "echo: " + "walnut " * 3000 + "end"
    sink.max_chars = len(answer)
    with mocked_agent("claude", disk) as (agent, _):
        pool = Pool(agent, state_dir=disk / "state", work_dir=elsewhere, sink=sink)
        await pool.__aenter__()
        turn = await pool.session("chat").submit(answer.removeprefix("echo: ") + " {{slow:2}}")
        await speaking(turn)
        with filled(disk):
            with pytest.raises(StoreError, match="disk is full"):
                await pool.session("chat").submit("refused")
            await pool.__aexit__(None)
        async with pool:
            assert (await pool.session("chat").turn(turn.id)).text == answer
            await until(lambda: sink.ended)
            assert sink.texts == [answer]
            assert len(await pool.session("chat").turns()) == 1


async def home_fills_for_some_turns(disk, elsewhere):
    with mocked_agent("claude", disk) as (agent, model):
        places = {"state_dir": elsewhere / "state", "work_dir": elsewhere / "work"}
        async with Pool(agent, **places, limits=Limits(shutdown_grace_s=0)) as pool:
            chat = pool.session("chat")
            await chat.ask("walnut")
            with filled(disk):
                assert (await chat.ask("almond " * 3000)).outcome == "replied"
            await chat.ask("hazel")
            await chat.suspend()
            reply = await chat.ask("{{recall}}")
            assert all(word in reply.text for word in ("walnut", "almond", "hazel"))
            assert reply.context_lost == ("<earlier_conversation>" in model.requests[-1].body)


SCENARIOS = [the_state_folder_and_home_fill_during_a_turn, home_fills_for_some_turns]


@pytest.mark.skipif(not real_clis.is_installed("claude"), reason="claude is not installed")
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_nothing_is_lost_in_silence_when(scenario, tmp_path):
    run_on_small_disk(scenario, tmp_path)
