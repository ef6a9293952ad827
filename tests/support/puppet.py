"""A Claude Code that the test plays line by line, to put its events and rows in any order.

The process that the worker starts hands its standard input and output to the test, and sleeps.
"""

import asyncio
import json
import socket
import sys
import uuid
from contextlib import suppress
from pathlib import Path

from tests.support.waiting import speaking
from worker_pool import ClaudeCode

HAND_OVER = """
import os, signal, socket, sys
line = socket.socket(socket.AF_UNIX)
line.connect("puppet.sock")
transcript = f"{os.environ['CLAUDE_CONFIG_DIR']}/projects/any/{sys.argv[-1]}.jsonl"
socket.send_fds(line, [transcript.encode()], [0, 1])
signal.pause()
"""

TOOL_CALL = {"type": "tool_use", "id": "call", "name": "Bash", "input": {}}


async def heard(cli, turn):
    """Return once the worker has taken in all events so far."""
    cli.stream("…")
    await speaking(turn)


class Puppet:
    """Make it in the sessions' working folder. Each call has taken effect when it returns."""

    def __init__(self, config):
        self.agent = self.agent_in(config)
        self._listener = socket.create_server("puppet.sock", family=socket.AF_UNIX)
        self._listener.settimeout(30)
        self._pipes = []

    @staticmethod
    def agent_in(config):
        command = [sys.executable, "-ISc", HAND_OVER]
        return ClaudeCode(command=command, env={"CLAUDE_CONFIG_DIR": config}, sandbox=None)

    def close(self):
        for thing in (self._listener, *self._pipes):
            thing.close()

    async def start(self, chat, **hello):
        """Wake the session, as the CLI that its worker starts."""
        waking = asyncio.create_task(chat.wake())
        await asyncio.to_thread(self._accept)
        await self.read()
        self.emit("control_response", response={"request_id": "ready", "response": hello})
        await waking

    async def deny_conversation(self):
        """Be the next CLI that starts, and say that there is no such conversation."""
        await asyncio.to_thread(self._accept)
        self.emit("result", is_error=True, errors=["No conversation found with that ID"])

    def _accept(self):
        with self._listener.accept()[0] as line:
            path, (stdin, stdout), *_ = socket.recv_fds(line, 4096, 2)
        self._pipes += [open(stdin), open(stdout, "w")]  # noqa: SIM115 (see `close`)
        self.path = Path(path.decode())
        self.path.parent.mkdir(parents=True, exist_ok=True)

    async def read(self):
        return json.loads(await asyncio.wait_for(asyncio.to_thread(self._pipes[-2].readline), 30))

    def emit(self, kind, **fields):
        self.print(json.dumps({"type": kind, **fields}))

    def print(self, line):
        print(line, file=self._pipes[-1], flush=True)

    def write(self, *rows):
        with self.path.open("a") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)

    async def begin(self):
        """Take the next prompt and begin its turn. Return the prompt's id."""
        prompt = await self.read()
        self.emit("system", subtype="init")
        self.write(prompt | {"promptSource": "sdk"})
        return prompt["uuid"]

    def begin_unprompted(self):
        self.emit("system", subtype="init")
        row = {"type": "user", "uuid": str(uuid.uuid4()), "message": {"content": "It is done."}}
        self.write(row | {"origin": {"kind": "task-notification"}})
        return row["uuid"]

    def say(self, text, stop_reason="end_turn", *blocks):
        self.write(self.announce(text, stop_reason, *blocks))

    def announce(self, text, stop_reason="end_turn", *blocks):
        """Give the events of a message, and return its row, which is not written yet."""
        content, stop = [{"type": "text", "text": text}, *blocks], {"stop_reason": stop_reason}
        id = str(uuid.uuid4())
        event = {"uuid": id, "message": {"id": id, "content": content}}
        with suppress(BrokenPipeError):  # A CLI may write rows when its worker is dead.
            self.emit("assistant", **event)
            self.emit("stream_event", event={"type": "message_delta", "delta": stop})
        return event | {"type": "assistant", "message": event["message"] | stop}

    def stream(self, text):
        self.emit("stream_event", event={"delta": {"type": "text_delta", "text": text}})

    def end(self, text, *keys):
        self.emit("result", result=text, user_message_uuids=keys)

    def answer(self, text, *keys):
        self.say(text)
        self.end(text, *keys)
