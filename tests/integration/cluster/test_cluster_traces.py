"""A trace goes from the bot to its node, and back into the bot's tools and sink."""

from tests.support import tracing
from tests.support.sinks import Recorder


async def test_the_link_holds_on_a_cluster(make_node, make_cluster, monkeypatch):
    tracing.patch(monkeypatch)
    bot = make_cluster(sink=Recorder(tracing.post), tools=[tracing.lookup])
    async with make_node("a"), bot as cluster:
        with tracing.span("update"):
            turn = await cluster.session("chat").submit('{{call:lookup {"secret": "x"} }}')
        await turn.deliveries()
    paths, whole = tracing.paths(tracing.exported()), "update > submit > invoke_agent demo"
    assert {f"{whole} > execute_tool lookup > query", f"{whole} > send > post"} <= set(paths)
