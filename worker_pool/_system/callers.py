"""Tells whether a process that calls a pool's socket was started by one of that pool's agents.

Two signs show it, in the caller or in any of its ancestors:

- The template and its workers have the state folder's `template.log` as their standard error.
  They are subreapers, so a process that daemonises or clears its variables stays beneath them,
  whichever host started them.
- Whatever a CLI starts has the mark of its session's lock file in a variable. This tells where
  there are no subreapers, and after both the worker and the template were killed.

Both signs name one state folder, so a bot that another pool's agent started can use its own pool.
"""

import os
import socket
from contextlib import suppress

from worker_pool._system import processes
from worker_pool._system.files import AnyPath
from worker_pool._system.processes import Process

TEMPLATE_LOG, LOCKS = "template.log", "locks"
TREE_VARIABLE = "WORKER_POOL_TREE"
"""This marks every process that a session's CLI starts, so that one with no parent is found too."""


def tree_mark(lock_file: os.stat_result) -> str:
    return f"{lock_file.st_dev}:{lock_file.st_ino}"


def is_from_an_agent(connection: socket.socket, state_dir: AnyPath) -> bool:
    """Return True if the peer is a worker of this state folder, or beneath one, or has ended.

    This raises `OSError` if it is out of descriptors or memory, and so can't tell.
    """
    try:
        caller = processes.peer(connection)
    except ProcessLookupError:
        return True
    if caller is None:  # No agent is out of its pool's sight.
        return False
    lineage = caller.lineage()
    return not lineage or _has_a_sign(lineage, state_dir)


def _has_a_sign(lineage: list[Process], state_dir: AnyPath) -> bool:
    if any(_is_template_log(process.error_log(), state_dir) for process in lineage):
        return True
    marks = {process.variable(TREE_VARIABLE) for process in lineage} - {None}
    if marks:
        with suppress(FileNotFoundError), os.scandir(os.path.join(state_dir, LOCKS)) as locks:
            return any(_mark_of(lock) in marks for lock in locks)
    return False


def _is_template_log(path: str, state_dir: AnyPath) -> bool:
    folder, name = os.path.split(path)
    with suppress(FileNotFoundError, PermissionError):
        # The name of a log that was rotated or removed has gained an ending.
        return name.startswith(TEMPLATE_LOG) and os.path.samefile(folder, state_dir)
    return False


def _mark_of(lock: "os.DirEntry[str]") -> str:
    with suppress(FileNotFoundError):
        return tree_mark(lock.stat())
    return ""
