"""Reads from OpenCode's database what it leaves out of ACP. The pool keeps no copy of it."""

import os
from contextlib import suppress

from bridge.tail import Row, parse_row
from worker_pool._ipc.protocol import RunCli
from worker_pool._worker.drivers.acp.database import transaction
from worker_pool._worker.drivers.acp.history import AgentHistory, agent_home, has_content
from worker_pool._worker.drivers.acp.saved_answers import SavedAnswers

MESSAGES_NEWEST_FIRST = """
SELECT id, time_created, data FROM message WHERE session_id = ? ORDER BY time_created DESC, id DESC
"""
PARTS = "SELECT data FROM part WHERE message_id = ? ORDER BY id"


class OpenCodeHistory(AgentHistory):
    """The location is the database."""

    @classmethod
    def locate(cls, job: RunCli, session_id: str) -> str | None:
        data = agent_home(job, "XDG_DATA_HOME", ".local/share")
        path = os.path.join(data, "opencode", job.env.get("OPENCODE_DB") or "opencode.db")
        return path if has_content(path) else None

    def exists(self) -> bool:
        with transaction(self.location) as db:
            query = "SELECT 1 FROM session WHERE id = ?"
            return bool(db.execute(query, (self.session_id,)).fetchone())

    def update_settings(self, job: RunCli) -> None:
        """OpenCode runs a session in its stored folder, whatever folder the resume names."""
        with transaction(self.location, writes=True) as db:
            move = "UPDATE session SET directory = ?1 WHERE id = ?2 AND directory != ?1"
            db.execute(move, (os.path.realpath(job.cwd), self.session_id))

    def last_answers(self, *, prompted: bool) -> SavedAnswers:
        """An answer's number is its time. OpenCode marks its own prompts as `synthetic`."""
        answers, is_current = list[tuple[int, str]](), True
        with transaction(self.location) as db:
            for id, time_ms, data in db.execute(MESSAGES_NEWEST_FIRST, [self.session_id]):
                parts = [parse_row(part.encode()) or {} for (part,) in db.execute(PARTS, [id])]
                texts = [part for part in parts if part.get("type") == "text"]
                match parse_row(data.encode()) or {}:
                    case {"role": "user"} if not all(part.get("synthetic") for part in texts):
                        if answers:
                            break
                        is_current = False
                    case {"finish": "stop" | "length"} as message if not message.get("summary"):
                        if not any(part.get("type") == "tool" for part in parts):
                            text = "".join(str(part.get("text", "")) for part in texts)
                            answers.insert(0, (time_ms, text))
        last_time_ms = answers[-1][0] if answers else 0
        return SavedAnswers(tuple(text for _, text in answers), last_time_ms, is_current)

    def is_summary(self, message_id: object) -> bool:
        """Return whether this message is a compaction's summary of the conversation."""
        found = self._messages("id = ?", str(message_id))
        return any(message.get("summary") is True for message in found)

    def messages_since(self, time_ms: float) -> list[Row]:
        """Return the model's messages from this time on, each with its tokens and any error."""
        found = self._messages("time_created >= ?", time_ms)
        return [message for message in found if message.get("role") == "assistant"]

    def remove_if_empty(self) -> None:
        with suppress(OSError), transaction(self.location, writes=True) as db:
            id = (self.session_id,)
            if not db.execute("SELECT 1 FROM message WHERE session_id = ?", id).fetchone():
                db.execute("DELETE FROM session WHERE id = ?", id)
                db.execute("DELETE FROM event WHERE aggregate_id = ?", id)
                db.execute("DELETE FROM event_sequence WHERE aggregate_id = ?", id)

    def _messages(self, condition: str, value: object) -> list[Row]:
        """A database that can't be read leaves a turn as ACP reports it."""
        query = f"SELECT data FROM message WHERE session_id = ? AND {condition} ORDER BY id"
        with suppress(OSError), transaction(self.location) as db:
            rows = db.execute(query, (self.session_id, value))
            return [parse_row(data.encode()) or {} for (data,) in rows]
        return []
