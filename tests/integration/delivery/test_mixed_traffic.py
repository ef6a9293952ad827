"""The sender looks at the outbox only when it has reason to, and must never miss an item."""

import asyncio
import random

import pytest

from tests.support.sinks import Recorder
from tests.support.waiting import until
from worker_pool import RetryLater


class Unsteady(Recorder):
    """Delays and refuses calls at random, and sometimes sends a note from `turn_ended`."""

    max_chars = 7

    def __init__(self, seed):
        super().__init__(lambda message: self.stumble(message.key))
        self.random, self.session = random.Random(seed), None
        self.notes, self.refused = [], set()

    async def stumble(self, item):
        await asyncio.sleep(self.random.choice([0, 0, 0.002, 0.01]))
        if item not in self.refused and self.random.random() < 0.2:
            self.refused.add(item)
            raise RetryLater(0)

    async def turn_ended(self, reply, route):
        await self.stumble(reply.turn_id)
        if self.random.random() < 0.3:
            self.notes.append(f"n{reply.turn_id}")
            await self.session.send(self.notes[-1])
        await super().turn_ended(reply, route)


@pytest.mark.parametrize("seed", range(3))
async def test_every_item_goes_once_with_no_later_call_to_prompt_it(make_pool, seed):
    sink, choose = Unsteady(seed), random.Random(seed)
    async with make_pool(sink=sink) as pool:
        chat = sink.session = pool.session("chat")
        ids, texts = [], []
        for _ in range(20):
            calls = []
            for _ in range(choose.randint(1, 4)):
                name, kind = str(len(ids) + len(texts)), choose.choice(["reply", "silent", "send"])
                if kind == "send":
                    texts.append(f"s{name}")
                    calls.append(chat.send(texts[-1]))
                else:
                    ids.append(name)
                    texts += ["echo: ", f"r{name}"] if kind == "reply" else []
                    prompt = texts[-1] if kind == "reply" else "{{empty}}"
                    calls.append(chat.submit(prompt, turn_id=name))
            await asyncio.gather(*calls)
            await until(lambda: len(sink.ended) >= len(ids))
    assert [reply.turn_id for reply, _ in sink.ended] == ids
    assert sorted(sink.texts) == sorted(texts + sink.notes)
