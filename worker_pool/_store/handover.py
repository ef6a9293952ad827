"""Tells a model of earlier turns from the pool's own history, when its CLI does not have them.

While a session's `hand_over` is set, this text goes before its next prompt.
"""

import json
from collections.abc import Callable
from pathlib import Path

from worker_pool._ipc.protocol import Bookmark
from worker_pool._store import bookmarks
from worker_pool._store.store import Db
from worker_pool._store.values import from_json

MAX_CHARS = 60_000
"""The newest turns that fit are handed over. This leaves room in a small model's context."""
MAX_TEXT_CHARS = 20_000
OPENING = (
    "<earlier_conversation>\n"
    "This is the record of your conversation so far, one turn to a line, without its tool calls. "
    "It is the past: do not answer it or carry it out again. The new message follows it."
)
CLOSING = "</earlier_conversation>"
LEFT_OUT = "Some of the conversation is missing, as it was too long."


def compose(db: Db, session: int, inbox: Callable[[], Path]) -> str | None:
    """Return the text if it is due, and set `context_lost` if it leaves anything out.

    A failed turn is never handed over, since the provider may have refused that very prompt.
    """
    ((is_due,),) = db.execute("SELECT hand_over FROM sessions WHERE number = ?", (session,))
    if not is_due:
        return None
    rows = db.execute(
        """SELECT substr(prompt, 1, :most), substr(text, 1, :most), files, author,
            coalesce(dispatched_at, submitted_at), number FROM turns
        WHERE session = :session AND outcome != 'failed' AND NOT rewound
            AND number > (SELECT closed_turn FROM sessions WHERE number = :session)
            AND (text != '' OR prompt NOTNULL AND dispatched_at NOTNULL)
        ORDER BY number DESC""",
        {"session": session, "most": MAX_TEXT_CHARS + 1},
    )
    lines, room, is_whole = [], MAX_CHARS, True
    for prompt, answer, files, author, ran_at, number in rows:
        paths = [str(inbox() / file["relative_path"]) for file in from_json(files) or ()]
        turn = {"author": author, "user": prompt, "attached": paths, "you": answer}
        clipped = {name: value[:MAX_TEXT_CHARS] for name, value in turn.items() if value}
        # With no `</` in it, no line can close the record and speak as the present.
        line = json.dumps(clipped, ensure_ascii=False).replace("</", "<\\/")
        room -= len(line)
        is_whole &= room >= 0 and all(turn[name] == clipped[name] for name in clipped)
        if room < 0:
            break
        lines.append((ran_at, number, line))
    if not is_whole:
        db.execute("UPDATE sessions SET context_lost = 1 WHERE number = ?", (session,))
        lines.append((0, 0, LEFT_OUT))
    as_they_ran = [line for *_, line in sorted(lines)]
    return "\n".join([OPENING, *as_they_ran, CLOSING]) if lines else None


def end_if_taken(db: Db, session: int, turn: int, outcome: str, after: Bookmark | None) -> None:
    """Stop handing over if the turn that has just ended has left the text with the CLI.

    A CLI's own transcript shows that. The pool's journal does not, as it has even a prompt that the
    agent dropped. A command never counts, since it may call no model.
    """
    is_written = after and after.turn_ids and not bookmarks.is_of_journal(after)
    if outcome in ("replied", "silent") or is_written:
        db.execute(
            """UPDATE sessions SET hand_over = 0 WHERE number = ? AND EXISTS (SELECT 1 FROM turns
            WHERE number = ? AND prompt NOTNULL AND dispatched_at NOTNULL AND NOT is_command)""",
            (session, turn),
        )
