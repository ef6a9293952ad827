"""Finds the processes of one storm, and of no other, by a variable that they all inherit."""

from contextlib import suppress

import psutil

MARK = "CHAOS_SITE"


def marked(site: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(MARK) == site:
                found.append(process)
    return found


def of_kind(site: str, kind: str) -> list[psutil.Process]:
    return [process for process in marked(site) if _kind(process) == kind]


def _kind(process: psutil.Process) -> str | None:
    with suppress(psutil.Error):
        command = process.cmdline()
        if any(word.endswith("agent.py") for word in command):
            return "cli"
        if "worker_pool._worker.template" in command:
            # A worker has its template's command line, and may have outlived it.
            parent = process.parent()
            forked = parent is not None and parent.cmdline() == command
            locks = any(file.path.endswith(".lock") for file in process.open_files())
            return "worker" if forked or locks else "template"
    return None
