"""Hermes keeps all conversations in one SQLite database. The copy has one's messages as JSON."""

import json
import os
import time
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING

from bridge.tail import Cursor, Tail
from bridge.turns import TokenUsage
from worker_pool._ipc.protocol import RunCli
from worker_pool._system import files
from worker_pool._worker.drivers.acp.database import transaction
from worker_pool._worker.drivers.acp.history import CopiedHistory, agent_home, has_content
from worker_pool._worker.drivers.acp.saved_answers import SavedAnswers

if TYPE_CHECKING:
    from sqlite3 import Connection

MESSAGES = "messages.jsonl"
LATEST_ID = """
WITH RECURSIVE chain(id, depth) AS (
    SELECT ?, 0
    UNION ALL
    SELECT child.id, depth + 1 FROM chain
    JOIN sessions parent ON parent.id = chain.id AND parent.end_reason = 'compression'
    JOIN sessions child ON child.parent_session_id = parent.id AND child.source = parent.source
    WHERE child.started_at >= parent.ended_at AND depth < 10000
)
SELECT id FROM chain ORDER BY depth DESC LIMIT 1
"""
"""With `compression.in_place` off, each compaction continues the conversation under a new id."""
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


class HermesHistory(CopiedHistory):
    """The location is the database."""

    messages_file = MESSAGES
    _copied_ids: list[int] | None = None

    @classmethod
    def locate(cls, job: RunCli, session_id: str) -> str | None:
        """Hermes makes the database when it first opens, or fails to open, a session."""
        path = os.path.join(_profile_folder(job), "state.db")
        return path if has_content(path) else None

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

    def restore(self, job: RunCli, last_location: str | None) -> bool:
        # Hermes would load a conversation whose id has changed as it was before that compaction.
        with transaction(self.location) as db:
            has_changed_id = self._latest_id(db) != self.session_id
        return super().restore(job, None if has_changed_id else last_location)

    def update_copy(self) -> None:
        """Append the new messages. After a compaction, which changes old ones, write them all."""
        path = os.path.join(self.copy, MESSAGES)
        copied, self._copied_ids = self._copied_ids, None
        if copied is None:
            copied = _ids_in(path)
        with transaction(self.location) as db:
            in_context = "FROM messages WHERE session_id = ? AND active"
            latest = self._latest_id(db)
            ids = [id for (id,) in db.execute(f"SELECT id {in_context} ORDER BY id", (latest,))]
            kept = copied[-1] if copied and ids[: len(copied)] == copied else 0
            rows = db.execute(f"SELECT * {in_context} AND id > ? ORDER BY id", (latest, kept))
            columns = [column[0] for column in rows.description]
            os.makedirs(self.copy, 0o700, exist_ok=True)
            with files.DurableFile(path, os.O_APPEND) if kept else files.replacing(path) as file:
                for row in rows:
                    message = dict(zip(columns, map(_to_json, row), strict=True))
                    file.write(json.dumps(message).encode() + b"\n")
        self._copied_ids = ids

    def write_back(self, job: RunCli) -> None:
        id = self.session_id
        with transaction(self.location, writes=True) as db:
            new = "INSERT OR IGNORE INTO sessions (id, source, started_at) VALUES (?, 'acp', ?)"
            db.execute(new, (id, time.time()))
            db.execute("UPDATE messages SET active = 0 WHERE session_id = ?", (id,))
            known = {row[1] for row in db.execute("PRAGMA table_info(messages)")} - {"id"}
            count = 0
            for message in Tail(os.path.join(self.copy, MESSAGES), Cursor()).rows():
                values = {name: _from_json(message[name]) for name in known & message.keys()}
                values["session_id"], count = id, count + 1
                names, marks = ", ".join(values), ", ".join("?" * len(values))
                db.execute(f"INSERT INTO messages ({names}) VALUES ({marks})", [*values.values()])
            reopen = "UPDATE sessions SET message_count = ?, ended_at = NULL, end_reason = NULL"
            db.execute(f"{reopen} WHERE id = ?", (count, id))

    def update_settings(self, job: RunCli) -> None:
        with transaction(self.location, writes=True) as db:
            db.execute(FORGET_SETTINGS, (self.session_id,))

    def _latest_id(self, db: "Connection") -> str:
        return str(db.execute(LATEST_ID, (self.session_id,)).fetchone()[0])


def _to_json(value: object) -> object:
    """Newer versions of Hermes have a binary column, and JSON has no type for bytes."""
    return {"hex": value.hex()} if isinstance(value, bytes) else value


def _from_json(value: object) -> object:
    return bytes.fromhex(value["hex"]) if isinstance(value, dict) else value


def _ids_in(path: str) -> list[int]:
    """Return the ids of the copy's messages, or none if a kill has torn its last line."""
    if not has_content(path):
        return []
    tail = Tail(path, Cursor())
    ids = [row.get("id", 0) for row in tail.rows()]
    return ids if tail.cursor.offset == os.path.getsize(path) and not tail.skipped else []


def _profile_folder(job: RunCli) -> str:
    """The command line names a profile, or else HERMES_HOME does, or else `active_profile`."""
    home = agent_home(job, "HERMES_HOME", ".hermes")
    is_profile = os.path.basename(os.path.dirname(home)) == "profiles"
    root = os.path.dirname(os.path.dirname(home)) if is_profile else home
    words = [part for word in job.args for part in word.split("=", 1)]
    name = next((value for flag, value in pairwise(words) if flag in ("-p", "--profile")), "")
    if not (name or is_profile):
        with suppress(FileNotFoundError), open(f"{root}/active_profile", errors="replace") as file:
            name = file.read().strip()
    if not name:
        return home
    return root if name == "default" else os.path.join(root, "profiles", name)
