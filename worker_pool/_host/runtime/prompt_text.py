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
    attachments: list[Attachment] = []
    for part in parts:
        saved = from_json(part.files_json) or ()
        files = [_attachment(SavedFile(**one), inbox()) for one in saved]
        lines = "\n".join(f"[Attached file: {file.path}]" for file in files)
        texts += filter(None, (part.prompt, lines))
        attachments += files
    return Prompt(key, rules.with_notices("\n\n".join(texts), notices), attachments)


def _attachment(file: SavedFile, inbox: Path) -> Attachment:
    # A provider that is sent a broken image refuses every later turn of that conversation.
    only_named_so = file.media_type.startswith("image/") and not file.is_image
    media_type = "application/octet-stream" if only_named_so else file.media_type
    return Attachment(str(inbox / file.relative_path), media_type)
