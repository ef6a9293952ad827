"""Composes what the CLI is given for a turn, from the prompts that the turn carries."""

from collections.abc import Callable
from pathlib import Path

from worker_pool._delivery import rules
from worker_pool._delivery.files import SavedFile
from worker_pool._ipc.protocol import Attachment, Prompt
from worker_pool._store.notices import Notice
from worker_pool._store.turns import TurnInput
from worker_pool._store.values import from_json


def compose(
    key: str, parts: list[TurnInput], notices: list[Notice], inbox: Callable[[], Path]
) -> Prompt:
    texts: list[str] = []
    pictures: list[Attachment] = []
    for part in parts:
        files = [SavedFile(**one) for one in from_json(part.files_json) or ()]
        lines = "\n".join(f"[Attached file: {inbox() / file.relative_path}]" for file in files)
        texts += filter(None, (part.prompt, lines))
        pictures += [
            Attachment(str(inbox() / file.picture_path), file.picture_type)
            for file in files
            if file.picture_type
        ]
    return Prompt(key, rules.with_notices("\n\n".join(texts), notices), pictures)
