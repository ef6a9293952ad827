"""Prepares pi's session file for a resume."""

import json
import mmap
import os
import time

from bridge.tail import Row, parse_row


def prepare_resume(path: str, model: str | None) -> None:
    """Make pi choose the model and the thinking level as it would for a new conversation.

    pi restores both from the file, unless a flag names them, and its commands that change them
    write to the user's settings. A row that names no model or level makes pi use today's default.
    `model` is `provider/id`, or empty for the default, or None to keep the conversation's own.
    """
    with open(path, "r+b") as file:
        if not file.seek(0, os.SEEK_END):
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            is_torn, last = data[-1:] != b"\n", _last_row(data)
        # pi would append to a torn last line, and lose all history at the resume after that.
        lines = [""] if is_torn else []
        changes: list[Row] = [{"type": "thinking_level_change"}]
        if model is not None:
            provider, _, model_id = model.partition("/")
            changes.append({"type": "model_change", "provider": provider, "modelId": model_id})
        # pi's rows form a tree, and the conversation is the path from the last row to the root.
        parent = last.get("id") if last.get("type") != "session" else None
        now = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())
        for change in changes if parent else ():
            row = change | {"id": os.urandom(8).hex(), "parentId": parent, "timestamp": now}
            lines.append(json.dumps(row))
            parent = row["id"]
        file.write("".join(f"{line}\n" for line in lines).encode())


def _last_row(data: mmap.mmap) -> Row:
    end = len(data)
    while end > 0:
        start = data.rfind(b"\n", 0, end) + 1
        if row := parse_row(data[start:end]):
            return row
        end = start - 1
    return {}
