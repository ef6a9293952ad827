"""What a `spawn`ed child runs. It imports nothing of the pool, so no worker could be lighter."""

import os
from multiprocessing.connection import Connection


def wait(pipe: Connection) -> None:
    pipe.send_bytes(b"ready")
    pipe.poll(None)


def run(argv: list[str]) -> None:
    os.waitpid(os.posix_spawn(argv[0], argv, os.environ), 0)
