"""Follows the subagents and commands that Hermes runs in the background.

Hermes tells the model that their results will come as a new message, but over ACP it never sends
one. It does record them, in its database and in a list of its processes.
"""

import json
import os
import time
from contextlib import suppress

from bridge.files import read_small
from bridge.tail import SHAPE_ERRORS
from worker_pool._worker.drivers.acp.database import transaction
from worker_pool._worker.drivers.acp.history import AgentHistory

UNREPORTED = """
SELECT delegation_id, state IN ('running', 'finalizing'), dispatched_at, task_json, result_json
FROM async_delegations WHERE origin_session = ? AND delivery_state = 'pending' LIMIT 10
"""
MARK_REPORTED = """
UPDATE async_delegations SET delivery_state = 'delivered', delivered_at = ? WHERE delegation_id = ?
"""
NO_RESULT = "It was stopped before it had one."


class HermesTasks:
    def __init__(self, history: AgentHistory) -> None:
        self.reports: dict[str, str] = {}
        """What to tell the model of each task that has ended, by the task's id."""
        self._history, self._began_at = history, time.time()
        self._commands: set[str] = set()
        self._reported: set[str] = set()
        """The database says this too, unless it could not be written."""

    def refresh(self) -> int:
        """Return how many tasks are running, or have ended and are not yet reported."""
        return self._count_subagents() + self._count_commands() + len(self.reports)

    def mark_reported(self) -> None:
        ids, self.reports = list(self.reports), {}
        self._reported.update(ids)
        with suppress(OSError), transaction(self._history.location, writes=True) as db:
            db.executemany(MARK_REPORTED, [(time.time(), id) for id in ids])

    def _count_subagents(self) -> int:
        running = 0
        with suppress(OSError), transaction(self._history.location) as db:
            for id, is_open, since, task, result in db.execute(
                UNREPORTED, [self._history.session_id]
            ):
                if is_open and since >= self._began_at:
                    running += 1
                elif id not in self._reported:
                    report = f"[The delegation {id} has ended. Its task: {task}\nIts result: "
                    self.reports[id] = f"{report}{result or NO_RESULT}]"
        return running

    def _count_commands(self) -> int:
        path = os.path.join(os.path.dirname(self._history.location), "processes.json")
        with suppress(*SHAPE_ERRORS):
            running = {
                entry["session_id"]
                for entry in json.loads(read_small(path))
                if entry["session_key"] == self._history.session_id
                and entry["started_at"] >= self._began_at
            }
            for id in self._commands - running:
                self.reports[id] = (
                    f"[The background process {id} has ended. Its log has its output.]"
                )
            self._commands = running
        return len(self._commands)
