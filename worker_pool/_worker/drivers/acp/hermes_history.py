"""Hermes keeps its conversations in an SQLite database."""

from contextlib import suppress
from typing import TYPE_CHECKING

from bridge.files import plain_size
from bridge.turns import TokenUsage
from worker_pool._agents.hermes import LATEST_ID
from worker_pool._ipc.protocol import RunCli
from worker_pool._worker.drivers.acp.database import transaction
from worker_pool._worker.drivers.acp.history import AgentHistory
from worker_pool._worker.drivers.acp.saved_answers import SavedAnswers

if TYPE_CHECKING:
    from sqlite3 import Connection

MESSAGES_NEWEST_FIRST = """
SELECT role, finish_reason, tool_calls, content FROM messages
WHERE session_id = ? AND active ORDER BY id DESC
"""
COUNT_ANSWERS = """
SELECT count(*) FROM messages
WHERE session_id = ? AND active AND finish_reason = 'stop' AND tool_calls IS NULL
"""
SUBAGENTS_TOKENS = """
WITH RECURSIVE family(id) AS (
    SELECT ? UNION SELECT sessions.id FROM sessions JOIN family ON parent_session_id = family.id
)
SELECT total(input_tokens + cache_write_tokens), total(output_tokens), total(cache_read_tokens)
FROM sessions WHERE id IN family AND source != 'acp'
"""
CONTINUATION = "[System: "
"""Hermes begins its own prompt like this when it asks for the rest of an answer."""
FORGET_SETTINGS = """
UPDATE sessions SET model = NULL, model_config = NULL, system_prompt = NULL,
    billing_provider = NULL, billing_base_url = NULL
WHERE id = ?
"""


class HermesHistory(AgentHistory):
    """The location is the database."""

    @classmethod
    def locate(cls, job: RunCli, session_id: str) -> str | None:
        """Hermes makes the database when it first opens, or fails to open, a session."""
        path = f"{job.env['HERMES_HOME']}/state.db"
        return path if plain_size(path) else None

    def exists(self) -> bool:
        with transaction(self.location) as db:
            query = "SELECT 1 FROM sessions WHERE id = ?"
            return bool(db.execute(query, (self.session_id,)).fetchone())

    def last_answers(self, *, prompted: bool) -> SavedAnswers:
        """Only the very last message is current, since Hermes may put a summary in an old answer.

        A message that calls a tool is narration, though some providers end it with "stop".
        """
        parts, is_current = list[str](), True
        with transaction(self.location) as db:
            latest = [self._latest_id(db)]
            for row in db.execute(MESSAGES_NEWEST_FIRST, latest):
                match row:
                    case ("assistant", "stop", None, str(text)) if not parts:
                        parts.append(text)
                    case _ if not parts:
                        is_current = False
                    case ("assistant", "length", None, str(text)):
                        parts.insert(0, text)
                    case ("user", _, _, str(text)) if text.startswith(CONTINUATION):
                        pass
                    case _:
                        break
            (count,) = db.execute(COUNT_ANSWERS, latest).fetchone()
        return SavedAnswers((" ".join(parts),), count, is_current) if parts else SavedAnswers()

    def ends_at_token_limit(self) -> bool:
        with suppress(OSError), transaction(self.location) as db:
            last = db.execute(MESSAGES_NEWEST_FIRST, [self._latest_id(db)]).fetchone()
            return bool(last) and last[:2] == ("assistant", "length")
        return False

    def subagents_usage(self) -> TokenUsage:
        """Return the tokens that all the subagents of the conversation have used so far."""
        with suppress(OSError), transaction(self.location) as db:
            return TokenUsage(*map(int, db.execute(SUBAGENTS_TOKENS, [self.session_id]).fetchone()))
        return TokenUsage()

    def take_messages_of(self, fork_id: str) -> None:
        """Replace the conversation's context with that of a fork, and remove the fork."""
        with transaction(self.location, writes=True) as db:
            ids = self._latest_id(db), fork_id
            db.execute("UPDATE messages SET active = 0 WHERE session_id = ?", ids[:1])
            if not db.execute(
                "UPDATE messages SET session_id = ? WHERE session_id = ?", ids
            ).rowcount:
                raise OSError("the compacted conversation is empty")
            db.execute("DELETE FROM sessions WHERE id = ?", ids[1:])

    def update_settings(self, job: RunCli) -> None:
        with transaction(self.location, writes=True) as db:
            db.execute(FORGET_SETTINGS, (self.session_id,))
            # Hermes would load a conversation whose id has changed as it was before that change.
            if (latest := self._latest_id(db)) != self.session_id:
                ids = self.session_id, latest
                db.execute("UPDATE messages SET active = 0 WHERE session_id = ?", ids[:1])
                db.execute(
                    "UPDATE messages SET session_id = ? WHERE session_id = ? AND active", ids
                )
                db.execute(
                    "UPDATE sessions SET ended_at = NULL, end_reason = NULL WHERE id = ?", ids[:1]
                )

    def _latest_id(self, db: "Connection") -> str:
        return str(db.execute(LATEST_ID, (self.session_id,)).fetchone()[0])
