"""What the contract's cases share: the agents that they run on, and a reader of streams."""

import os
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import real_clis
from tests.support.mock_model import MockModel
from tests.support.processes import started_for
from worker_pool import Demo, Limits, Pool, Session

AGENTS = ["demo", *real_clis.AGENTS]


@dataclass
class Live:
    """A session that several cases use in turn, since a real CLI is dear to start."""

    name: str
    chat: Session
    model: MockModel
    cwd: Path


@asynccontextmanager
async def live_session(name, folder, *, approver=None):
    if name != "demo" and not real_clis.is_installed(name):
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing(f"{name} is not installed: scripts/test installs it, which needs npm")
    cwd, home = folder / "work", folder / "home"
    cwd.mkdir()
    with MockModel() as model:
        agent = Demo() if name == "demo" else real_clis.real_agent(name, model, home)
        limits = Limits(shutdown_grace_s=0)
        try:
            async with Pool(
                agent, state_dir=folder / "state", approver=approver, limits=limits
            ) as p:
                yield Live(name, p.session("chat", cwd=cwd), model, cwd)
        finally:
            model.shutdown()
    assert not started_for(folder)


def shown(progress):
    """The text that a reader of this stream is left with."""
    text = ""
    for step in progress:
        if step.kind != "tool":
            text = text + step.text if step.kind == "text" else ""
    return text


def said(reply):
    """The outcome, with the error's code if there is one and else the text."""
    return reply.outcome, reply.error.code if reply.error else reply.text
