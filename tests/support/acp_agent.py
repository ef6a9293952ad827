"""A small agent written with ACP's official package, for what no real agent does on demand.

    acp_agent.py FOLDER [load | resume] [list] [vague] [blind] [logged-out]

It keeps each session's prompts in FOLDER, and logs every line that it receives to FOLDER/received.
`load`, `resume` and `list` are its capabilities. With `vague`, its error for an unknown session
names no cause. With `blind`, it takes no images, and with `logged-out` it opens no session
before `authenticate`. It echoes a prompt, unless the first word is one of the cases in `prompt`.
"""

import asyncio
import json
import os
import sys
import uuid
from pathlib import Path

import pydantic

# Building all of the protocol's models takes a third of this agent's start, and it uses few.
pydantic.BaseModel.model_config["defer_build"] = True

import acp  # noqa: E402
from acp import RequestError, schema  # noqa: E402

OPTIONS = [
    schema.PermissionOption(option_id=f"id-of-{kind}", name=kind, kind=kind)
    for kind in ("allow_always", "allow_once", "reject_always", "reject_once")
]


class AcpEchoAgent:
    def __init__(self, folder, traits):
        self.folder, self.traits = folder, traits
        self.cancelled = asyncio.Event()

    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        sessions = {name: {} for name in ("resume", "list") if name in self.traits}
        capabilities = schema.AgentCapabilities(
            load_session="load" in self.traits,
            session_capabilities=schema.SessionCapabilities(**sessions),
            prompt_capabilities=schema.PromptCapabilities(image="blind" not in self.traits),
        )
        info = schema.Implementation(name="echo", version="0.1.0")
        return schema.InitializeResponse(
            protocol_version=1,
            agent_capabilities=capabilities,
            agent_info=info,
            auth_methods=[schema.AuthMethodAgent(id=id, name=id) for id in ("browser", "key")],
        )

    async def authenticate(self, method_id, **_):
        if method_id != "key":
            raise RequestError.invalid_params()
        self.traits = [trait for trait in self.traits if trait != "logged-out"]

    async def new_session(self, cwd, **_):
        if "logged-out" in self.traits:
            raise RequestError.auth_required()
        session_id = uuid.uuid4().hex
        self.path(session_id).write_text("[]")
        return schema.NewSessionResponse(session_id=session_id)

    async def load_session(self, cwd, session_id, **_):
        for text in self.history(session_id):
            await self.say(session_id, text, schema.UserMessageChunk)
            await self.say(session_id, f"echo: {text}")
        return schema.LoadSessionResponse()

    async def resume_session(self, session_id, cwd, **_):
        self.history(session_id)
        return schema.ResumeSessionResponse()

    async def list_sessions(self, cursor=None, **_):
        """The first page is empty, so that a client must ask for the second."""
        if cursor is None:
            return schema.ListSessionsResponse(sessions=[], next_cursor="2")
        paths = self.folder.glob("*.json")
        sessions = [schema.SessionInfo(session_id=path.stem, cwd="/") for path in paths]
        return schema.ListSessionsResponse(sessions=sessions)

    async def cancel(self, session_id, **_):
        self.cancelled.set()

    async def prompt(self, session_id, prompt, **_):
        text, earlier = prompt[0].text, self.history(session_id)
        self.path(session_id).write_text(json.dumps([*earlier, text]))
        self.cancelled.clear()
        answer = f"echo: {text}"
        match text.split():
            case ["recall"]:
                answer = " ".join(earlier) or "(nothing)"
            case ["ask"]:
                call = schema.ToolCallUpdate(
                    tool_call_id="1", kind="execute", raw_input={"command": "make"}
                )
                await self.say(session_id, "Let me check.")
                response = await self.client.request_permission(session_id, call, OPTIONS)
                answer = getattr(response.outcome, "option_id", "cancelled")
            case ["read"]:
                try:
                    await self.client.read_text_file(session_id=session_id, path=__file__)
                except RequestError as error:
                    answer = f"error {error.code}"
            case ["wait"]:
                await self.say(session_id, "half an answer")
                await self.cancelled.wait()
                return schema.PromptResponse(stop_reason="cancelled")
            case ["after", name]:
                await self.say(session_id, "Here is ")
                while not (self.folder / name).exists():
                    await asyncio.sleep(0.005)
                answer = "the rest."
            case ["look", *_]:
                answer = " ".join(block.type for block in prompt)
            case ["stop", reason]:
                return schema.PromptResponse(stop_reason=reason)
            case ["half", reason]:
                await self.say(session_id, "half")
                return schema.PromptResponse(stop_reason=reason)
            case ["blocks", *blocks]:
                for block in json.loads(" ".join(blocks)):
                    update = {"sessionUpdate": "agent_message_chunk", "content": block}
                    chunk = schema.AgentMessageChunk.model_validate(update)
                    await self.client.session_update(session_id, chunk)
                answer = ""
            case ["later"]:
                self.later = asyncio.create_task(self.say_later(session_id))
            case ["garble"]:
                error = {"code": -32700, "message": "Parse error"}
                os.write(1, json.dumps({"id": None, "error": error}).encode() + b"\n")
                await self.cancelled.wait()
            case ["crash"]:
                raise RuntimeError("a bug in the agent")
            case ["exit"]:
                asyncio.get_running_loop().call_later(0.05, os._exit, 3)
        await self.say(session_id, answer)
        return schema.PromptResponse(stop_reason="end_turn")

    async def say(self, session_id, text, chunk=schema.AgentMessageChunk):
        update = chunk(content=schema.TextContentBlock(text=text))
        await self.client.session_update(session_id, update)

    async def say_later(self, session_id):
        while not (self.folder / "go").exists():
            await asyncio.sleep(0.005)
        for piece in ("The build ", "is done."):
            await self.say(session_id, piece)

    def path(self, session_id):
        return self.folder / f"{session_id}.json"

    def history(self, session_id):
        if "logged-out" in self.traits:
            raise RequestError.auth_required()
        if (self.folder / "broken").exists():
            raise RequestError.internal_error()
        if not self.path(session_id).exists():
            vague = "vague" in self.traits
            raise RequestError.internal_error() if vague else RequestError.resource_not_found()
        return json.loads(self.path(session_id).read_text())


async def main(folder, *traits):
    def log(event):
        if event.direction == "incoming":
            with Path(folder, "received").expanduser().open("a") as file:
                print(json.dumps(event.message), file=file)

    agent = AcpEchoAgent(Path(folder).expanduser(), traits)
    await acp.run_agent(agent, use_unstable_protocol=True, observers=[log])


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
