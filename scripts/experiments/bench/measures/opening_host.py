"""Prints the milliseconds that it takes to open a pool and get a reply. It runs on each release."""

import asyncio
import sys
import time

from worker_pool import Demo, Pool


async def main(state_dir: str) -> None:
    began = time.perf_counter()
    async with Pool(Demo(), state_dir=state_dir) as pool:
        reply = await pool.session("chat").ask("hello")
        print((time.perf_counter() - began) * 1000)
    assert (reply.text, reply.context_lost) == ("echo: hello", False), reply


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
