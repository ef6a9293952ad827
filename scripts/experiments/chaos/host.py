"""The bot that the storm keeps killing. It takes orders on standard input, and notes all it sees.

Run as `python -m scripts.experiments.chaos.host FOLDER SEED MAX_LIVE`.
"""

import asyncio
import json
import logging
import random
import sys
from pathlib import Path

from scripts.experiments.chaos.record import Entry, Site
from worker_pool import Demo, Limits, Message, Pool, Reply, RetryLater, Sink

SEND_TIMEOUT_S = 0.5
FATES = {"posts": 92, "fails": 3, "busy": 4, "hangs": 1}
"""Of a hundred sends."""


class FlakyPlatform(Sink):
    def __init__(self, site: Site, dice: random.Random) -> None:
        self._site, self._dice = site, dice

    async def send(self, message: Message) -> str:
        (fate,) = self._dice.choices(list(FATES), list(FATES.values()))
        self._site.note("offered", fate=fate, **vars(message))
        await asyncio.sleep(self._dice.uniform(0, 0.01))
        if fate == "fails":
            raise ConnectionError
        if fate == "busy":
            raise RetryLater(0.02)
        if fate == "hangs":
            await asyncio.Event().wait()
        return message.key

    async def turn_ended(self, reply: Reply, route: str) -> None:
        self._site.note("ended", route=route, **summary(reply))


def summary(reply: Reply) -> Entry:
    return vars(reply) | {"error": reply.error and reply.error.code, "usage": None}


async def obey(pool: Pool, site: Site, order: Entry) -> None:
    session = pool.session(order["session_id"], cwd=site.path, route=f"to-{order['session_id']}")
    id = order.get("turn_id")
    match order["what"]:
        case "submit":
            await session.submit(order["prompt"], turn_id=id, metadata=id)
            site.note("accepted", turn_id=id)
        case "suspend":
            await session.suspend()
        case "report":
            turn = session.turn(order["turn_id"])
            statuses = [delivery.status for delivery in await turn.deliveries()]
            site.note("stored", statuses=statuses, **summary(await turn))


async def main(site: Site, seed: str, max_live: int) -> None:
    wrapper = [sys.executable, "-I", "-S", str(Path(__file__).with_name("cli.py"))]
    agent = Demo(command=[*wrapper, site.path / "locks", site.overlaps, *Demo._program])
    sink = FlakyPlatform(site, random.Random(seed))
    limits = Limits(max_live=max_live, send_timeout_s=SEND_TIMEOUT_S)
    orders = asyncio.StreamReader()
    loop = asyncio.get_running_loop()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(orders), sys.stdin)
    pool = Pool(agent, state_dir=site.state_dir, sink=sink, limits=limits)
    async with pool, asyncio.TaskGroup() as tasks:
        async for line in orders:
            tasks.create_task(obey(pool, site, json.loads(line)))


if __name__ == "__main__":
    folder, seed, max_live = sys.argv[1:]
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(main(Site(Path(folder)), seed, int(max_live)))
