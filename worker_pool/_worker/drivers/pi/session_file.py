"""Prepares pi's session file for a resume."""

import json
import mmap
import os
import time
from contextlib import suppress

from bridge.tail import Row, parse_row


def prepare_resume(path: str, *, keep_model: bool) -> None:
    """Make pi choose the model and the thinking level as it would for a new conversation.

    pi restores both from the file, unless a flag names them, and its commands that change them
    write to the user's settings. A row that names no model or level makes pi use today's default.
    """
    with open(path, "r+b") as file:
        if not file.seek(0, os.SEEK_END):
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            is_torn, last = data[-1:] != b"\n", _last_row(data)
        # pi would append to a torn last line, and lose all history at the resume after that.
        lines = [""] if is_torn else []
        changes: list[Row] = [{"type": "thinking_level_change"}]
        if not keep_model:
            changes.append({"type": "model_change", "provider": "", "modelId": ""})
        # pi's rows form a tree, and the conversation is the path from the last row to the root.
        parent = last.get("id") if last.get("type") != "session" else None
        now = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())
        for change in changes if parent else ():
            row = change | {"id": os.urandom(8).hex(), "parentId": parent, "timestamp": now}
            lines.append(json.dumps(row))
            parent = row["id"]
        file.write("".join(f"{line}\n" for line in lines).encode())


def limits_models(args: list[str], env: dict[str, str], cwd: str) -> bool:
    """Whether a list of models is in force. pi ignores that list when it resumes a conversation."""
    home = env.get("PI_CODING_AGENT_DIR") or f"{env.get('HOME', '~')}/.pi/agent"
    for folder in (os.path.expanduser(home), f"{cwd}/.pi"):
        with suppress(OSError), open(f"{folder}/settings.json", "rb") as file:
            if (parse_row(file.read()) or {}).get("enabledModels"):
                return True
    return "--models" in args


def _last_row(data: mmap.mmap) -> Row:
    end = len(data)
    while end > 0:
        start = data.rfind(b"\n", 0, end) + 1
        if row := parse_row(data[start:end]):
            return row
        end = start - 1
    return {}
