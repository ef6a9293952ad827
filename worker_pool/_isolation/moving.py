"""Lets a CLI find its conversation after the working folder has got another path.

Many CLIs file a conversation under a name that they make from that path, and note the path inside.
"""

import hashlib
import os
import re
import stat
from collections.abc import Callable
from urllib.parse import quote

from worker_pool._agents.kind import Kind
from worker_pool._system.tree import Tree

NAMINGS: tuple[Callable[[str], str], ...] = (
    lambda path: re.sub("[^A-Za-z0-9]", "-", path),
    lambda path: f"-{path.replace('/', '-')}--",
    lambda path: quote(os.fsencode(path), safe=""),
    lambda path: hashlib.sha256(os.fsencode(path)).hexdigest(),
    lambda path: hashlib.md5(os.fsencode(path), usedforsecurity=False).hexdigest(),
)
MAX_DEPTH = 4
MAX_REWRITTEN_BYTES = 256 * 1024 * 1024
MAX_NAME_BYTES = 255


def follow_cwd(home: Tree, kind: Kind, old: str, new: str) -> None:
    """This can be repeated after a kill at any point."""
    for found in (one for pattern in kind.home.filed_by_cwd for one in home.glob(pattern)):
        if os.path.dirname(found):  # A file directly in the home is the agent's, not the CLI's.
            rewrite(home, found, old, new)
        for folder, renamed in named_after(home, found, old, new).items():
            # The pool's cursor is an offset in any other kind of transcript, which must not shift.
            if kind.format == "acp":
                for path, _ in list(home.walk(folder)):
                    if path.endswith((".json", ".jsonl")):
                        rewrite(home, path, old, new)
            if not home.status(renamed):
                home.rename(folder, renamed)


def named_after(home: Tree, start: str, old: str, new: str) -> dict[str, str]:
    """Return each folder that is named after the old path, with its place for the new one."""
    names = {name(old): name(new) for name in NAMINGS if len(name(new)) <= MAX_NAME_BYTES}

    def skip(path: str) -> bool:
        *above, name = path.split("/")
        is_cache = name in (".cache", "node_modules")
        return is_cache or len(above) > MAX_DEPTH or not names.keys().isdisjoint(above)

    return {
        path: os.path.join(os.path.dirname(path), names[os.path.basename(path)])
        for path, status in home.walk(start, skip)
        if stat.S_ISDIR(status.st_mode) and os.path.basename(path) in names
    }


def rewrite(home: Tree, path: str, old: str, new: str) -> None:
    if not (data := home.read(path, MAX_REWRITTEN_BYTES)):
        return
    before, after = os.fsencode(old), os.fsencode(new)
    # The new path may begin with the old one, and is then matched first and left as it is.
    either = b"|".join(map(re.escape, sorted((before, after), key=len, reverse=True)))
    changed = re.sub(rb"(?<![\w/.-])(?:%s)(?![\w.-])" % either, lambda _: after, data)
    if changed != data:
        with home.replacing(path) as file:
            file.write(changed)
