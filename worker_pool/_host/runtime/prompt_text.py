"""Composes what the CLI is given for a turn, from the prompts that the turn carries."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from worker_pool._delivery import rules
from worker_pool._delivery.files import SavedFile
from worker_pool._ipc.protocol import Attachment, Prompt
from worker_pool._records import replace
from worker_pool._store.notices import Notice
from worker_pool._store.turns import NewTurn
from worker_pool._store.values import from_json

GAP = r"[^\w\[\uff3b]*+"
"""This also matches characters that take no room."""
AUTHOR_LOOKALIKE = re.compile(rf"[\[\uff3b](?={GAP.join(['', *'messagefrom'])})", re.IGNORECASE)
EXPANDED = re.compile(r"(?<![A-Za-z0-9])@|!(?=`)|`(?=!)|^\s*(?=/)")
"""In a command's arguments, these could inline a file or run more, with no approval."""


def compose(
    key: str,
    parts: list[NewTurn],
    notices: list[Notice],
    inbox: Callable[[], Path],
    note: str | None = None,
) -> Prompt:
    texts: list[str] = []
    pictures: list[Attachment] = []
    for part in parts:
        files = [SavedFile(**one) for one in from_json(part.files_json) or ()]
        lines = "\n".join(f"[Attached file: {inbox() / file.relative_path}]" for file in files)
        texts += filter(None, (None if part.is_command else part.prompt, lines))
        pictures += [
            Attachment(str(inbox() / file.picture_path), file.picture_type)
            for file in files
            if file.picture_type
        ]
    if schema := parts[-1].schema_json:
        texts.append(f"[Answer with nothing but JSON that fits this JSON Schema: {schema}]")
    text = rules.with_notices("\n\n".join(texts), notices)
    text = f"{note}\n\n{text}" if note else text
    prompt = Prompt(key, _with_author(text, parts[-1].author), pictures)
    if not parts[-1].is_command:
        return prompt
    name, _, args = (parts[-1].prompt or "")[1:].partition(" ")
    return replace(prompt, command=name, args=EXPANDED.sub("\\g<0>\u2060", _defused(args)))


def _with_author(text: str, author: str | None) -> str:
    """Name the author in the first line, which is the only place where such a mark can stand."""
    if author is None:
        return _defused(text)
    name = json.dumps(author, ensure_ascii=not author.isprintable())
    return f"[Message from {_defused(name)}]\n{_defused(text)}"


def _defused(text: str) -> str:
    return AUTHOR_LOOKALIKE.sub("[Typed by the user: ", text)
