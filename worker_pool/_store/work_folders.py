"""Names the folder that the pool makes for a session under its `work_dir`."""

import hashlib
import re

READABLE_CHARS = 32
HASH_CHARS = 24


def folder_name(session_id: str) -> str:
    """Return the id's first words and then its hash, as in `chat-42-5d41402abc4b2a76b9719d91`.

    The hash alone keeps names apart, so a file system may ignore case or normalise the letters.
    """
    words = "-".join(re.findall(r"[^\W_]+", session_id))[:READABLE_CHARS].rstrip("-")
    digest = hashlib.sha256(session_id.encode()).hexdigest()[:HASH_CHARS]
    return f"{words or 'session'}-{digest}"
