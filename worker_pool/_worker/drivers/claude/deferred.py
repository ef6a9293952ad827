"""Keeps a resume from running a tool call that a hook has deferred.

A running Claude Code drops such a call at the next prompt. A resumed one runs it at once, before it
reads that prompt, which may say not to. It has no switch for this, but leaves a call alone if the
transcript has a result for it.
"""

import json
import os

from bridge.files import open_plain
from bridge.tail import Row, rows_backwards

NOT_RUN = "A hook deferred this call, and it was never run. Make it again if it is still wanted."


def drop_deferred_call(transcript: str) -> None:
    if (deferral := _open_deferral(transcript)) is None:
        return
    last_row, call_id = deferral
    result = {"type": "tool_result", "tool_use_id": call_id, "is_error": True, "content": NOT_RUN}
    row = {name: last_row.get(name) for name in ("cwd", "sessionId", "timestamp", "version")}
    row |= {"type": "user", "uuid": f"not-run-{call_id}", "parentUuid": last_row["uuid"]}
    row |= {"isSidechain": False, "message": {"role": "user", "content": [result]}}
    line = json.dumps(row, separators=(",", ":"))
    with open_plain(transcript, writes=True) as file:
        file.seek(0, os.SEEK_END)
        file.write(f"\n{line}\n".encode())  # A kill may have torn the line before.


def _open_deferral(transcript: str) -> tuple[Row, str] | None:
    """Return the conversation's last row and the id of the call that waits, if one does."""
    last_row, has_result = None, set[object]()
    for row in rows_backwards(transcript):
        if "uuid" not in row or row.get("isSidechain"):
            continue
        last_row = last_row or row
        match row:
            case {"attachment": {"type": "hook_deferred_tool", "toolUseID": str(call_id)}}:
                return None if call_id in has_result else (last_row, call_id)
            case {"message": {"content": [{"tool_use_id": str(call_id)}, *_]}}:
                has_result.add(call_id)
            case {"type": "user" | "assistant"}:
                break
    return None
