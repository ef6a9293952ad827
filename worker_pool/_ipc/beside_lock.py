"""The files beside a session's lock, which a worker makes and its host removes."""

import os

LockPath = str | os.PathLike[str]


def result_log_path(lock_path: LockPath) -> str:
    return os.path.splitext(lock_path)[0] + ".results"


def socket_path(lock_path: LockPath) -> str:
    """Return where a worker listens for the next host."""
    return os.path.splitext(lock_path)[0] + ".sock"


def workers_files(lock_path: LockPath) -> list[str]:
    return [result_log_path(lock_path), socket_path(lock_path)]
