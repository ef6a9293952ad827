"""Jobs for tests that run a worker's code with no host."""

from dataclasses import fields

from worker_pool._ipc.protocol import RunCli, WorkerLimits


def cli_job(driver, folder, bookmark=None):
    """Return a job whose files all lie in this folder."""
    limits = WorkerLimits(*[60] * len(fields(WorkerLimits)))
    env = {
        "HOME": str(folder),
        "CLAUDE_CONFIG_DIR": str(folder),
        "CODEX_HOME": str(folder),
        "PI_CODING_AGENT_DIR": str(folder),
    }
    places = {"env": env, "cwd": str(folder), "folder": str(folder)}
    lock_path = str(folder / "locks/1.lock")
    return RunCli(
        lock_path, limits, bookmark, driver, ["/bin/sh"], [], **places, resumable=True, fresh_id="c"
    )
