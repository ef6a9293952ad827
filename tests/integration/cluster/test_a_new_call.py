"""A new method needs one record in the table, and then works over HTTP and on a cluster."""

import inspect
import json
import sys

import pytest

from tests.support.operating import finished, started
from worker_pool import Session, Turn
from worker_pool._operations import OPERATIONS
from worker_pool._operations.methods import method
from worker_pool.cluster import ClusterSession, ClusterTurn

PROGRAM = '''
import asyncio, json, sys
import aiohttp
from worker_pool import Demo, Entry, Session, Turn, control
from worker_pool._operations.methods import method


class Session(Session):
    async def search(self, word: str, *, limit: int | None = None) -> list[Entry]:
        """Find the entries that have this word."""
        return [one for one in await self.history() if word in one.text][:limit]

    async def shout(self, prompt: str, *, turn_id: str | None = None) -> Turn:
        """Queue a prompt in capitals."""
        return await self.submit(prompt.upper(), turn_id=turn_id)


Session.__base__.search, Session.__base__.shout = Session.search, Session.shout
rest = {"retires": False, "retry": "safe"}
method(Session.search, "GET /api/sessions/{id}/search", effect="read", creates=False, **rest)
method(Session.shout, "POST /api/sessions/{id}/shout", effect="prompt", creates=True, **rest)

from worker_pool.cluster import Cluster, Node


async def main(url, name):
    node = Node(url, Demo(), node="a", name=name, state_dir="s", work_dir="w", on_exit="interrupt")
    async with node, Cluster(url, name=name) as cluster, control.serve(node.pool):
        chat = cluster.session("chat", route="room")
        reply = await (await chat.shout("walnut"))
        found = await chat.search("WALNUT", limit=1)
        seen = [reply.text, (await chat.info()).route, [str(one.role) for one in found]]
        socket = aiohttp.UnixConnector("s/control.sock")
        async with aiohttp.ClientSession("http://pool", connector=socket) as http:
            path = "/api/sessions/chat"
            said = await http.post(f"{path}/shout", json={"prompt": "violet", "wait": True})
            seen.append((await said.json())["text"])
            found = await (await http.get(f"{path}/search?word=VIOLET&limit=1")).json()
            seen.append([one["text"] for one in found["search"]])
            seen.append((await (await http.get(f"{path}/search")).json())["message"])
            paths = (await (await http.get("/openapi.json")).json())["paths"]
            seen.append(paths["/api/sessions/{id}/search"]["get"]["summary"])
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
'''


async def test_a_method_and_its_record_are_enough(shared_server, name, state_dir, cwd):
    async with started(sys.executable, "-c", PROGRAM, shared_server.url, name) as program:
        ran = await finished(program)
    assert ran.status == 0, ran.err
    assert json.loads(ran.out) == [
        "echo: WALNUT",
        "room",
        ["user"],
        "echo: VIOLET",
        ["VIOLET"],
        "word is required",
        "Find the entries that have this word.",
    ]


@pytest.mark.parametrize(("local", "remote"), [(Session, ClusterSession), (Turn, ClusterTurn)])
def test_no_method_lacks_its_record(local, remote):
    methods = {name for name, _ in inspect.getmembers(local, inspect.isfunction) if name[0] != "_"}
    assert methods - vars(remote).keys() <= {"ask"}  # This one only calls others.


@pytest.mark.parametrize("forgotten", ["effect", "creates", "retires", "retry"])
def test_a_record_that_forgets_a_field_is_refused(forgotten):
    fields = {"effect": "change", "creates": True, "retires": False, "retry": "safe"}
    del fields[forgotten]
    with pytest.raises(TypeError, match=forgotten):
        method(Session.wake, "POST /api/sessions/{id}/rouse", name="rouse", **fields)
    assert "rouse" not in OPERATIONS
