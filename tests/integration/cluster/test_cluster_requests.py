"""A request is stored on its node, so any bot can post it and any other can answer it."""

import pytest

from tests.support.sinks import Buttons, Recorder
from tests.support.waiting import until
from worker_pool import Allow, AskUser, InvalidRequest, NodeDown

ASKS = "{{question:Which?|tea|milk}}"
TEA = Allow({"Which?": "tea"})


@pytest.mark.parametrize("approver", [None, lambda _: AskUser()], ids=["no approver", "AskUser"])
async def test_a_button_of_one_bot_works_in_the_next(make_node, make_cluster, approver):
    async with make_node("a"), make_node("b"):
        async with make_cluster(sink=(first := Buttons()), approver=approver) as cluster:
            await cluster.session("chat").submit(ASKS, turn_id="t")
            [request] = await until(lambda: first.asked)
        async with make_cluster(sink=(second := Buttons()), approver=approver) as cluster:
            assert await cluster.approvals() == [request]
            for malformed in ("yes", Allow({"Which": "tea"})):
                with pytest.raises(InvalidRequest):
                    await cluster.answer(request.id, malformed)
            assert [await cluster.answer(request.id, one) for one in (TEA, False)] == [True, False]
            await cluster.session("chat").turn("t").deliveries()
    assert (first.calls, second.calls) == (["approval"], ["ended True b1", "answer: tea"])


async def test_a_node_that_is_down_matters_only_if_no_other_has_the_request(
    make_node, make_cluster
):
    async with make_node("down"):
        pass
    async with make_node("a"), make_cluster(sink=(sink := Buttons()), node_timeout_s=2) as cluster:
        turn = await cluster.session("chat").submit(ASKS)
        [request] = await until(lambda: sink.asked)
        assert await cluster.answer(request.id, TEA)
        assert (await turn).text == "answer: tea"
        with pytest.raises(NodeDown):
            await cluster.answer("another", True)


async def test_a_request_that_no_bots_sink_can_post_is_denied(make_node, make_cluster):
    async with make_node("a"), make_cluster(sink=Recorder(), approver=lambda _: AskUser()) as pool:
        assert (await pool.session("chat").ask(ASKS)).text.startswith("denied: Nobody could be")


async def test_a_request_outlives_its_nodes_process(node_process, make_cluster):
    async with node_process("a") as node, make_cluster(sink=(sink := Buttons())) as cluster:
        turn = await cluster.session("chat").submit(ASKS)
        [request] = await until(lambda: sink.asked)
        await cluster.session("chat").send("on record")
        await node.stop()
        await node.start()
        assert await cluster.answer(request.id, TEA)
        await turn.deliveries()
    assert sink.calls == ["approval", "on record", "ended True b1", "answer: tea"]
