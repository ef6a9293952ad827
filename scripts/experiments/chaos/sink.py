"""The bot's chat platform, which fails, asks for retries and hangs, and notes every call."""

import asyncio
import os
import random
import uuid
from datetime import datetime

from scripts.experiments.chaos.journal import Entry, StormFolder
from scripts.experiments.chaos.requests import Requests, describe
from scripts.experiments.chaos.workload import draw
from worker_pool import ApprovalRequest, Message, Preview, Reply, RetryLater, Sink

MAX_CHARS = 4000
FATES = {"posts": 92, "fails": 3, "busy": 4, "hangs": 1}
"""What becomes of a hundred sends."""


class FlakyPlatform(Sink):
    max_chars = MAX_CHARS
    preview_every_s = 0.05

    def __init__(self, folder: StormFolder, rng: random.Random, requests: Requests) -> None:
        self._folder, self._rng, self._requests = folder, rng, requests

    async def send(self, message: Message) -> str:
        fate = draw(self._rng, FATES)
        self._folder.note("offered", fate=fate, **vars(message))
        await asyncio.sleep(self._rng.uniform(0, 0.01))
        if fate == "fails":
            raise ConnectionError
        if fate == "busy":
            raise RetryLater(0.02)
        if fate == "hangs":
            await asyncio.Event().wait()
        return message.replaces or message.key

    async def send_file(self, message: Message) -> str:
        file = message.file
        assert file
        is_whole = file.path.exists() and file.path.stat().st_size == len(file.name)
        self._folder.note("file", name=file.name, is_whole=is_whole, **vars(message))
        return message.key

    async def preview(self, preview: Preview) -> str:
        id = preview.platform_id or uuid.uuid4().hex
        self._folder.note("previewed", id=id, host=os.getpid(), **vars(preview) | {"text": None})
        return id

    async def discard_preview(self, preview: Preview) -> None:
        self._folder.note("discarded", **vars(preview) | {"text": None})

    async def approval(self, request: ApprovalRequest) -> str:
        self._folder.note("posted", **describe(request))
        self._requests.show_buttons(request)
        return request.id

    async def approval_ended(
        self, request: ApprovalRequest, allowed: bool, platform_id: str | None
    ) -> None:
        self._folder.note("post ended", turn_id=request.turn_id, allowed=allowed)

    async def turn_ended(self, reply: Reply, route: str) -> None:
        self._folder.note("ended", route=route, host=os.getpid(), **summary(reply))


def summary(reply: Reply) -> Entry:
    error = {"error": reply.error.code, "cause": reply.error.message} if reply.error else {}
    times = {name: one.timestamp() for name, one in vars(reply).items() if type(one) is datetime}
    return vars(reply) | {"usage": None} | error | times
