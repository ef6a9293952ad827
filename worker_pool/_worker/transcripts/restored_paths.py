"""Records where a worker restores a conversation's files, so that `delete` finds them."""

import os

from worker_pool._ipc.transcript_copy import RESTORED
from worker_pool._system import files


def note_for_delete(copy_folder: str, path: str) -> None:
    os.makedirs(copy_folder, 0o700, exist_ok=True)
    with files.DurableFile(os.path.join(copy_folder, RESTORED), os.O_APPEND) as file:
        file.write(os.fsencode(path) + b"\0")
