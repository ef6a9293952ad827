"""The code of a `spawn`ed child. It imports nothing of the pool, to be the lightest baseline."""

import os
from multiprocessing.connection import Connection


def wait(pipe: Connection) -> None:
    pipe.send_bytes(b"ready")
    pipe.poll(None)


def run(argv: list[str]) -> None:
    os.waitpid(os.posix_spawn(argv[0], argv, os.environ), 0)
