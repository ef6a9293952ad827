"""Finds the processes of one storm, and of no other, by a variable that they all inherit."""

import random
from contextlib import suppress

import psutil

MARK = "CHAOS_FOLDER"
SESSION = "WORKER_POOL_SESSION_ID"


def marked(folder: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(MARK) == folder:
                found.append(process)
    return found


def choose(
    folder: str, kind: str, rng: random.Random, sessions: set[str] | None
) -> psutil.Process | None:
    """Return a random `cli`, `worker` or `template`. A CLI's tools count as part of the CLI."""
    pids = psutil.pids()
    rng.shuffle(pids)
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if (variables := process.environ()).get(MARK) != folder:
                continue
            if sessions is None and _is_of_kind(process, kind):
                return process
            if sessions and variables.get(SESSION) in sessions and _is_of_kind(process, "cli"):
                above = (one for one in process.parents() if _is_of_kind(one, "worker"))
                return process if kind == "cli" else next(above, None)
    return None


def session_of(process: psutil.Process) -> str | None:
    """Return the session of a CLI, or of a worker that has one."""
    with suppress(psutil.Error):
        for one in [process] if _is_of_kind(process, "cli") else process.children():
            return one.environ().get(SESSION)
    return None


def _is_of_kind(process: psutil.Process, kind: str) -> bool:
    command = process.cmdline()
    if "worker_pool._worker.template" not in command:
        return kind == "cli" and command[:1] != ["sleep"]
    if kind == "cli":
        return False
    # A worker has its template's command line, and may have outlived the template.
    parent = process.parent()
    is_worker = (parent is not None and parent.cmdline() == command) or any(
        file.path.endswith(".lock") for file in process.open_files()
    )
    return kind == ("worker" if is_worker else "template")
