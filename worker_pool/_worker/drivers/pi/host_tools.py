"""Starts pi with the extension that gives it the host's tools."""

import os

from worker_pool._ipc.protocol import RunCli
from worker_pool._worker.drivers.base import TOOL_SERVER
from worker_pool._worker.drivers.pi import settings

EXTENSION = os.path.realpath(f"{__file__}/../host_tools.js")


def arguments(job: RunCli, args: list[str]) -> list[str]:
    """A flag that limits pi's tools hides an extension's too, so the host's are added to it."""
    if not job.tools:
        return []
    allowed, names = settings.only_tools(args), [f"mcp__{TOOL_SERVER}__{one}" for one in job.tools]
    return ["-e", EXTENSION, *([] if allowed is None else ["--tools", ",".join(allowed + names)])]


def variables(job: RunCli) -> dict[str, str]:
    return {"WORKER_POOL_TOOLS": job.tools_socket} if job.tools else {}
