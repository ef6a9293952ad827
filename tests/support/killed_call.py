"""Makes one call on a pool in another process, which is killed at a chosen file operation."""

import asyncio
import os
import signal
import sys
from datetime import timedelta
from pathlib import Path

from worker_pool import Demo, Pool

ROOT = Path(__file__).parents[2]
CALLS = {
    "export": lambda pool, path: pool.session("chat").export(path),
    "import": lambda pool, path: pool.import_session(path),
    "fork": lambda pool, _: pool.session("chat").fork("new"),
    "rewind": lambda pool, _: pool.session("chat").rewind("pecan"),
    "take_over": lambda pool, path: pool.take_over("new", conversation=Path(path)),
    "backup": lambda pool, path: pool.backup(path),
    "delete": lambda pool, _: pool.session("chat").delete(),
    "purge": lambda pool, _: pool.purge(inactive_for=timedelta(0)),
}


async def kill_during(pool, call, path="", *, at):
    """`at` is one of Python's audit events, and a part of the path that the event names."""
    arguments = [pool.state_dir, pool.work_dir, call, path, *at]
    host = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __name__, *arguments, env=os.environ | {"PYTHONPATH": str(ROOT)}
    )
    assert await host.wait() == -signal.SIGKILL, f"the {call} never came to {at}"


async def main(state_dir, work_dir, call, path, fatal_event, fatal_text):
    def watch(event, arguments):
        if event == fatal_event and fatal_text in str(arguments[0]):
            os.kill(os.getpid(), signal.SIGKILL)

    async with Pool(Demo(), state_dir=state_dir, work_dir=work_dir) as pool:
        sys.addaudithook(watch)
        await CALLS[call](pool, path)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
