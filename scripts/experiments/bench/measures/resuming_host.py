"""For each line of its input, prints the milliseconds of one resume. It runs on each release."""

import asyncio
import json
import sys
import time

from worker_pool import ClaudeCode, Pool


async def main(state_dir: str, settings: str) -> None:
    agent = ClaudeCode(**json.loads(settings))
    async with Pool(agent, state_dir=state_dir, work_dir=f"{state_dir}-work") as pool:
        chat = pool.session("chat")
        while await asyncio.to_thread(sys.stdin.readline):
            began = time.perf_counter()
            reply = await chat.ask("hello")
            elapsed_ms = (time.perf_counter() - began) * 1000
            assert (reply.text, reply.context_lost) == ("echo: hello", False), reply
            await chat.suspend()
            print(elapsed_ms, flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
