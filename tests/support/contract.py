"""What the contract suite's cases share: a live session, an approver, and readers of results."""

import asyncio
import json
import os
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import real_clis
from tests.support.abilities import ABILITIES, Abilities
from tests.support.mock_model import MockModel
from tests.support.processes import is_alive, is_template, started_for
from tests.support.waiting import PATIENCE_S, block_until
from worker_pool import Demo, Limits, Pool, Session

AGENTS = ["demo", *real_clis.AGENTS]


def agents_with(ability):
    """Return the agents under test whose row of `ABILITIES` has this field set."""
    return [name for name in AGENTS if getattr(ABILITIES[name], ability)]


@dataclass
class LiveSession:
    """A session that several cases use in turn, because a real CLI is slow to start."""

    name: str
    chat: Session
    model: MockModel
    cwd: Path
    pool: Pool | None = None
    may_restart: bool = False
    """The running case is one after which the pool may replace the CLI."""

    @property
    def can(self) -> Abilities:
        return ABILITIES[self.name]

    @property
    def home(self):
        return self.cwd.with_name("home")

    @property
    def state_dir(self):
        return self.cwd.with_name("state")

    def needs(self, ability):
        if not getattr(self.can, ability):
            pytest.skip(f"{self.name} has no {ability} in the table of abilities")

    async def transcript(self):
        return Path((await self.chat.info()).transcript_path).read_text()

    async def context(self):
        """Return what the model was last sent. For the demo agent, return the rows it was given."""
        if self.can.has_model:
            return self.model.requests[-1].body
        rows = (await self.transcript()).splitlines()
        return "\n".join(row for row in rows if json.loads(row)["type"] != "assistant")


class ManualApprover:
    """An approver whose every call the test answers, through a future."""

    def __init__(self):
        self.calls = asyncio.Queue()

    async def __call__(self, request):
        verdict = asyncio.get_running_loop().create_future()
        self.calls.put_nowait((request, verdict))
        return await verdict

    async def next_call(self):
        return await asyncio.wait_for(self.calls.get(), PATIENCE_S)


@contextmanager
def mocked_agent(name, folder, *, args=(), env=None):
    """Yield the agent and its mock model. No process may be left for the folder afterwards."""
    if name != "demo" and not real_clis.is_installed(name):
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing(f"{name} is not installed: scripts/test installs it, which needs npm")
    (folder / "work").mkdir(exist_ok=True)
    with MockModel() as model:
        try:
            if name == "demo":
                yield Demo(), model
            else:
                yield real_clis.real_agent(name, model, folder / "home", args=args, env=env), model
        finally:
            model.shutdown()
    # The template of a host that detached or was killed exits a moment after its last worker.
    templates = [process.pid for process in started_for(folder) if is_template(process)]
    assert not [process for process in started_for(folder) if process.pid not in templates]
    block_until(lambda: not any(map(is_alive, templates)))


@asynccontextmanager
async def live_session(name, folder, *, args=(), env=None, **callbacks):
    """`callbacks` are the pool's `sink` and `approver`."""
    cwd, limits = folder / "work", Limits(shutdown_grace_s=0)
    with mocked_agent(name, folder, args=args, env=env) as (agent, model):
        async with Pool(agent, state_dir=folder / "state", limits=limits, **callbacks) as pool:
            yield LiveSession(name, pool.session("chat", cwd=cwd), model, cwd, pool)


def shown(progress):
    """Return the text that a reader of this stream is left with."""
    text = ""
    for step in progress:
        if step.kind in ("text", "reset"):
            text = text + step.text if step.kind == "text" else ""
    return text


def said(reply):
    """Return the outcome, with the error's code if there is one and else the text."""
    return reply.outcome, reply.error.code if reply.error else reply.text


def unread_acp_answers(journal):
    """Return the text of a turn that an ACP agent has ended and that no worker has read."""
    output = (Path(journal).with_suffix("") / "output").read_text()
    messages = [json.loads(line) for line in output.split("\n")[:-1]]
    updates = [message.get("params", {}).get("update", {}) for message in messages]
    chunks = [one for one in updates if one.get("sessionUpdate") == "agent_message_chunk"]
    has_ended = any("result" in message for message in messages)
    return ["".join(chunk["content"]["text"] for chunk in chunks)] if has_ended else []
