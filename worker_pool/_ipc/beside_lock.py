"""The files beside a session's lock, which a worker makes and its host removes."""

import os


def result_log_path(lock_path: str | os.PathLike[str]) -> str:
    return os.path.splitext(lock_path)[0] + ".results"
