"""Prepares pi's session file for a resume."""

import json
import os
import time

from bridge.files import open_plain
from bridge.tail import Row, rows_backwards


def prepare_resume(path: str, model: str | None) -> None:
    """Make pi choose the model and the thinking level as it would for a new conversation.

    pi restores both from the file, unless a flag names them, and its commands that change them
    write to the user's settings. A row that names no model or level makes pi use today's default.
    `model` is `provider/id`, or empty for the default, or None to keep the conversation's own.
    """
    with open_plain(path, writes=True) as file:
        if not (size := file.seek(0, os.SEEK_END)):
            return
        is_torn = os.pread(file.fileno(), 1, size - 1) != b"\n"
        last: Row = next(rows_backwards(path), {})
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
