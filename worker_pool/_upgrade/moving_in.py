"""Copies a conversation, and nothing of anyone else's, into its session's own home."""

import glob
import json
import os
import re
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from worker_pool._ipc.protocol import HISTORY, Bookmark
from worker_pool._isolation import moving
from worker_pool._records import record, replace
from worker_pool._store import homes
from worker_pool._store.folder import Folder
from worker_pool._store.homes import HOME, JOURNAL, HomeRecord
from worker_pool._store.sessions import SessionRow
from worker_pool._system import copying, files
from worker_pool._system.tree import Tree
from worker_pool._upgrade import databases, old_places
from worker_pool._upgrade.old_places import BESIDE, HISTORY_COPY, MEMORY, TRANSCRIPT
from worker_pool._upgrade.subagents import ROLLOUT, subagent_rollouts

MAX_HEADER_BYTES = 4 * 1024 * 1024
MAX_PROJECT_NAME_CHARS = 200
ROLLOUT_TIME = re.compile(r"(\d{4})-(\d\d)-(\d\d)T\d\d:\d\d:\d\d")


@record
class Move:
    row: SessionRow
    bookmark: Bookmark
    parts: dict[str, str]
    patterns: list[str]
    """The globs of the session's other files, such as its plans."""
    session: Tree
    cwd: str

    def copy(
        self, source: str | None, place: str, skip: Callable[[str], bool] = lambda _: False
    ) -> None:
        if source and os.path.exists(source):
            folder, name = os.path.split(source)
            with Tree(folder) as tree:
                copying.copy(tree, name, self.session, place, skip)

    def write(self, place: str, text: str) -> None:
        with self.session.replacing(place, durable=False) as file:
            file.write(os.fsencode(text))

    @property
    def history(self) -> str:
        """Where an ACP agent kept the conversation, if the pool knew."""
        return self.bookmark.settings.get(HISTORY, "")

    @property
    def history_copy(self) -> str:
        return os.path.join(self.parts.get(BESIDE, "/dev/null"), HISTORY_COPY)


def move_in(folder: Folder, row: SessionRow, patterns: list[str], session: Path) -> Bookmark:
    """Fill this session's folder, which may be a backup's. Return the bookmark for it.

    Until the store has that bookmark, no CLI has run in the new home, so this may be repeated.
    """
    assert row.bookmark
    session.mkdir(0o700, parents=True, exist_ok=True)
    cwd, parts = os.path.realpath(row.cwd), old_places.current_parts(folder, row)
    with Tree(session) as tree:
        for name in (HOME, JOURNAL):
            tree.remove(name)
        tree.make_folder(HOME)
        move = Move(row, row.bookmark, parts, patterns, tree, cwd)
        place = MOVERS.get(row.bookmark.driver, _journal)(move)
        move.copy(parts.get(TRANSCRIPT), place)
        if row.bookmark.driver == "codex" and parts:
            _give_rollout_its_id(move, place)
        tree.sync()
    homes.write_record(session, HomeRecord(str(session / HOME), cwd))
    path, pattern = str(session / place), glob.escape(str(session / place))
    if row.bookmark.driver in ("claude", "demo"):
        pattern = (
            f"{glob.escape(str(session))}/{HOME}/.claude/projects/*/{os.path.basename(pattern)}"
        )
    settings = {key: value for key, value in row.bookmark.settings.items() if key != HISTORY}
    return replace(
        row.bookmark,
        folder=str(session),
        path=path if parts else None,
        pattern=pattern,
        settings=settings,
    )


def follow_in_shared_home(home: str, conversation: str, old: str, new: str) -> None:
    """Copy a conversation's files to where an agent that shares a home looks for them in `new`."""
    with Tree(home) as tree, Tree(home) as target:
        for start in tree.glob(".*"):
            for folder, renamed in moving.named_after(tree, start, old, new).items():
                for path, status in tree.walk(folder):
                    copy = renamed + path.removeprefix(folder)
                    if (
                        conversation in path
                        and stat.S_ISREG(status.st_mode)
                        and not target.status(copy)
                    ):
                        copying.copy(tree, path, target, partial := files.partial_path(copy))
                        moving.rewrite(target, partial, old, new)
                        target.rename(partial, copy)


def _claude(move: Move) -> str:
    name = re.sub("[^A-Za-z0-9]", "-", move.cwd)[:MAX_PROJECT_NAME_CHARS]
    project = f"{HOME}/.claude/projects/{'demo' if move.bookmark.driver == 'demo' else name}"
    id = _file_name(move.bookmark.conversation)
    move.copy(move.parts.get(BESIDE), f"{project}/{id}")
    move.copy(move.parts.get(MEMORY), f"{project}/memory")
    for path in old_places.unredirected(
        move.row, (p for one in move.patterns for p in glob.iglob(one))
    ):
        kind, name = Path(path).parts[-2:]
        if kind == "plans" or (kind in ("file-history", "tasks") and name == id):
            move.copy(path, f"{HOME}/.claude/{kind}/{name}")
    return f"{project}/{id}.jsonl"


def _codex(move: Move) -> str:
    """Codex finds a thread by its file's name, and rebuilds its databases from the file."""
    transcript = move.parts.get(TRANSCRIPT, "")
    for child in old_places.unredirected(move.row, subagent_rollouts(transcript)):
        move.copy(child, _rollout_place(child, Path(child).stem[-36:]))
    return _rollout_place(transcript, _file_name(move.bookmark.conversation))


def _rollout_place(path: str, id: str) -> str:
    if ROLLOUT.fullmatch(path) and "/archived_sessions/" not in path and id in path:
        return "/".join([HOME, ".codex", *Path(path).parts[-5:]])
    began = ROLLOUT_TIME.search(
        _first_line(path).decode(errors="replace")[:100] + " 2025-01-01T00:00:00"
    )
    assert began
    name = f"rollout-{began[0].replace(':', '-')}-{id}.jsonl"
    return "/".join([HOME, ".codex/sessions", *began.groups(), name])


def _give_rollout_its_id(move: Move, place: str) -> None:
    """Format 2 gave an imported conversation a new id, of the same length as the old one."""
    path, new = f"{move.session.root}/{place}", move.bookmark.conversation.encode()
    header = _first_line(path)
    if (old := re.search(rb'"id":"([^"]+)"', header)) and old[1] != new and len(old[1]) == len(new):
        with open(path, "r+b") as file:
            file.write(header.replace(old[1], new))


def _pi(move: Move) -> str:
    return f"{HOME}/.pi/agent/sessions/{_file_name(move.bookmark.conversation)}.jsonl"


def _journal(move: Move) -> str:
    name = f"{JOURNAL}/{_file_name(move.bookmark.conversation)}"
    move.copy(move.parts.get(BESIDE), name, lambda path: path.endswith(f"/{HISTORY_COPY}"))
    return f"{name}.jsonl"


def _grok(move: Move) -> str:
    id = _file_name(move.bookmark.conversation)
    has_original = move.history.endswith(id) and os.path.exists(f"{move.history}/summary.json")
    place = f"{HOME}/.grok/sessions/{quote(os.fsencode(move.cwd), safe='')[:255]}/{id}"
    move.copy(move.history if has_original else move.history_copy, place)
    move.session.remove(f"{place}/outdated")
    with suppress(ValueError, TypeError):
        summary = json.loads(move.session.read(f"{place}/summary.json", MAX_HEADER_BYTES) or b"")
        summary["info"] = {"id": move.bookmark.conversation, "cwd": move.cwd}
        move.write(f"{place}/summary.json", json.dumps(summary))
    return _journal(move)


def _hermes(move: Move) -> str:
    id = move.bookmark.conversation
    if not (messages := databases.hermes_messages(move.history, id)):
        with (
            suppress(OSError, ValueError),
            open(f"{move.history_copy}/messages.jsonl", "rb") as file,
        ):
            for line in file:  # A kill may have torn the last one.
                messages.append({key: _from_json(value) for key, value in json.loads(line).items()})
    if messages:
        databases.write_hermes(Path(move.session.root, HOME, ".hermes/state.db"), id, messages)
    return _journal(move)


def _opencode(move: Move) -> str:
    if files.is_regular(move.history):
        path = Path(move.session.root, HOME, ".local/share/opencode/opencode.db")
        databases.copy_opencode(move.history, path, move.bookmark.conversation)
    return _journal(move)


def _gemini(move: Move) -> str:
    id = _file_name(move.bookmark.conversation)
    chats = (
        glob.glob(f"{glob.escape(move.history)}/session-*-{id[:8]}.jsonl") if move.history else []
    )
    chat = max(chats, key=os.path.getmtime, default=f"{move.history_copy}/chat.jsonl")
    if files.is_regular(chat):
        project = f"{HOME}/.gemini/tmp/work"
        place = f"{project}/chats/session-{time.strftime('%Y-%m-%dT%H-%M')}-{id[:8]}.jsonl"
        move.copy(chat, place)
        with open(f"{move.session.root}/{place}", "a") as file:  # A later row overrides the header.
            file.write(f"\n{json.dumps({'$set': {'sessionId': move.bookmark.conversation}})}\n")
        move.write(f"{project}/.project_root", move.cwd)
        move.write(f"{HOME}/.gemini/projects.json", json.dumps({"projects": {move.cwd: "work"}}))
    return _journal(move)


MOVERS: dict[str, Callable[[Move], str]] = {
    "claude": _claude,
    "codex": _codex,
    "demo": _claude,
    "gemini": _gemini,
    "grok": _grok,
    "hermes": _hermes,
    "opencode": _opencode,
    "pi": _pi,
}
"""Each copies what goes with the transcript, and returns the transcript's new place."""


def _file_name(conversation: str) -> str:
    """A CLI may use any text as a conversation's id."""
    return quote(conversation, safe="")[:200].replace(".", "%2E")


def _first_line(path: str) -> bytes:
    with suppress(OSError), files.open_regular(path) as file:
        return file.readline(MAX_HEADER_BYTES)
    return b""


def _from_json(value: object) -> object:
    return bytes.fromhex(value["hex"]) if isinstance(value, dict) else value
