"""Reads from OpenCode's database what it leaves out of ACP."""

from contextlib import suppress

from bridge.files import plain_size
from bridge.tail import Row, parse_row
from worker_pool._ipc.protocol import RunCli
from worker_pool._worker.drivers.acp.database import transaction
from worker_pool._worker.drivers.acp.history import AgentHistory
from worker_pool._worker.drivers.acp.saved_answers import SavedAnswers

MESSAGES_NEWEST_FIRST = """
SELECT id, time_created, data FROM message WHERE session_id = ? ORDER BY time_created DESC, id DESC
"""
PARTS = "SELECT data FROM part WHERE message_id = ? ORDER BY id"
WITH_SUBAGENTS = """
WITH RECURSIVE family(id) AS (
    SELECT ? UNION SELECT session.id FROM session JOIN family ON parent_id = family.id
)
SELECT data FROM message WHERE session_id IN family AND time_created >= ? ORDER BY id
"""


class OpenCodeHistory(AgentHistory):
    """The location is the database."""

    @classmethod
    def locate(cls, job: RunCli, session_id: str) -> str | None:
        path = f"{job.env['XDG_DATA_HOME']}/opencode/opencode.db"
        return path if plain_size(path) else None

    def exists(self) -> bool:
        with transaction(self.location) as db:
            query = "SELECT 1 FROM session WHERE id = ?"
            return bool(db.execute(query, (self.session_id,)).fetchone())

    def update_settings(self, job: RunCli) -> None:
        """OpenCode runs a session in its stored folder, whatever folder the resume names."""
        with transaction(self.location, writes=True) as db:
            move = "UPDATE session SET directory = ?1 WHERE id = ?2 AND directory != ?1"
            db.execute(move, (job.cwd, self.session_id))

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
        found = self._rows("SELECT data FROM message WHERE id = ?", str(message_id))
        return any(message.get("summary") is True for message in found)

    def messages_since(self, time_ms: float) -> list[Row]:
        """Return the messages of the model and its subagents from this time on, with tokens."""
        found = self._rows(WITH_SUBAGENTS, self.session_id, time_ms)
        return [message for message in found if message.get("role") == "assistant"]

    def text_after_retry(self, message_id: object) -> str | None:
        """Return the text of a message's last attempt, or None unless a retry has finished it."""
        parts = self._rows(PARTS, str(message_id))
        kinds = [part.get("type") for part in parts]
        if kinds.count("step-start") < 2 or "step-finish" not in kinds:
            return None
        last_attempt = parts[-kinds[::-1].index("step-start") :]
        return "".join(str(part["text"]) for part in last_attempt if part.get("type") == "text")

    def remove_if_empty(self) -> None:
        with suppress(OSError), transaction(self.location, writes=True) as db:
            id = (self.session_id,)
            if not db.execute("SELECT 1 FROM message WHERE session_id = ?", id).fetchone():
                db.execute("DELETE FROM session WHERE id = ?", id)
                db.execute("DELETE FROM event WHERE aggregate_id = ?", id)
                db.execute("DELETE FROM event_sequence WHERE aggregate_id = ?", id)

    def _rows(self, query: str, *values: object) -> list[Row]:
        """A database that can't be read leaves a turn as ACP reports it."""
        with suppress(OSError), transaction(self.location) as db:
            rows = db.execute(query, values)
            return [parse_row(data.encode()) or {} for (data,) in rows]
        return []
