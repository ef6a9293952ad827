"""Prints how many turns a second a pool does. It uses only names that every release has."""

import asyncio
import sys
import tempfile
import time

from worker_pool import Demo, Limits, Message, Pool, Sink


class CountingSink(Sink):
    def __init__(self) -> None:
        self.received = asyncio.Semaphore(0)

    async def send(self, message: Message) -> str:
        self.received.release()
        return message.handle


async def main(sessions: int, turns: int, folder: str) -> None:
    sink, limits = CountingSink(), Limits(max_live=sessions)

    async def talk(number: int, count: int) -> None:
        chat = pool.session(f"chat-{number}")
        for _ in range(count):
            assert (await chat.ask("hello")).text == "echo: hello"
        for _ in range(count):
            await sink.received.acquire()

    async with Pool(Demo(), state_dir=folder, sink=sink, limits=limits) as pool:
        await asyncio.gather(*(talk(number, 3) for number in range(sessions)))
        began = time.perf_counter()
        await asyncio.gather(*(talk(number, turns) for number in range(sessions)))
        print(sessions * turns / (time.perf_counter() - began))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as state_dir:
        asyncio.run(main(int(sys.argv[1]), int(sys.argv[2]), state_dir))
