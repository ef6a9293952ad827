"""Keeps Codex's index of its conversations from holding up a start.

Codex builds the index as it starts, and meanwhile notes in it that this is under way. If it is
killed then, each later start waits 30 s for that work to end, and fails. The index can be built
again, so it is removed after any start that did not open a thread.
"""

from contextlib import suppress

from worker_pool._agents.codex import INDEX
from worker_pool._system.tree import Tree

MARK = "codex-is-starting"
"""This file lies beside the session's home, where no agent can write."""


def start_began(session_folder: str) -> None:
    with suppress(OSError), Tree(session_folder) as session:
        if session.status(MARK):
            for path in session.glob(f"home/{INDEX}"):
                session.remove(path)
        else:
            session.create(MARK, durable=False).close()


def start_ended(session_folder: str) -> None:
    with suppress(OSError), Tree(session_folder) as session:
        session.remove(MARK)
