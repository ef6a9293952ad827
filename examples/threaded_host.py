"""A host with threads and no asyncio of its own, such as a Flask or Django app.

    python threaded_host.py "first question" "second question"

The pool lives on an event loop in a thread of its own, and any other thread calls into that.
"""

import asyncio
import sys
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from worker_pool import Demo, Message, Pool, Sink

T = TypeVar("T")


class Wait(Protocol):
    def __call__(self, call: Coroutine[Any, Any, T]) -> T: ...


@contextmanager
def running(pool: Pool) -> Iterator[Wait]:
    """Open the pool, and yield a function with which any thread waits for one of its calls."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="pool")

    def wait(call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, loop).result()

    thread.start()
    try:
        wait(pool.__aenter__())
        try:
            yield wait
        finally:
            wait(pool.__aexit__(*sys.exc_info()))
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Printer(Sink):
    async def send(self, message: Message) -> None:
        # A blocking client goes to a thread, or it would hold up every session.
        await asyncio.to_thread(sys.stdout.write, f"{message.route}: {message.text}\n")


def main(prompts: list[str]) -> None:
    pool = Pool(Demo(), state_dir="state", work_dir="work", sink=Printer())
    with running(pool) as wait, ThreadPoolExecutor() as threads:

        def serve(number: int, prompt: str) -> None:
            reply = wait(pool.session(f"user-{number}").ask(prompt))
            if reply.error:
                sys.stderr.write(f"user-{number}: {reply.outcome} ({reply.error.code})\n")

        list(threads.map(serve, range(len(prompts)), prompts))


if __name__ == "__main__":
    main(sys.argv[1:] or ["hello"])
