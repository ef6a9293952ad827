"""The bot's tools, and the people who answer its requests for approval. They note all they do."""

import asyncio
import math
import os
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import worker_pool  # The released version lacks some of its names, so they are looked up late.
from scripts.experiments.chaos.journal import Entry, StormFolder
from scripts.experiments.chaos.workload import draw
from worker_pool import ApprovalRequest

ANSWERS = {"yes": 75, "no": 22, "none": 3}
APPROVAL_TIMEOUT_S = 10
"""This outlasts the 6 s for which a cluster's node leaves a request with a bot that was killed."""
BUTTON_CHANCE = 0.5
LONGEST_WAIT_S = 0.2


class Requests:
    """A turn's id fixes its answer, so that every host gives the same one."""

    def __init__(self, folder: StormFolder, order: Callable[[Entry], None]) -> None:
        self._folder, self._order = folder, order
        self.holds = False
        """True once requests for approval are left to the next host."""
        self.one_is_open = asyncio.Event()
        self.open: set[str] = set()
        """The requests and calls that this host has been given, and has not answered."""

    def tools(self) -> "list[worker_pool.Tool]":
        return [
            worker_pool.Tool(self._run, name="host"),
            worker_pool.Tool(self._run, name="guarded", needs_approval=True),
        ]

    async def approve(self, request: ApprovalRequest) -> "bool | worker_pool.AskUser":
        by_button = random.Random(f"{request.turn_id} button").random() < BUTTON_CHANCE
        self._folder.note("approving", by_button=by_button, **describe(request))
        return worker_pool.AskUser() if by_button else await self.decide(describe(request))

    def show_buttons(self, request: ApprovalRequest) -> None:
        self._order({"do": "press_button"} | describe(request))

    async def decide(self, request: Entry) -> bool:
        answer = draw(random.Random(f"{request['turn_id']} answer"), ANSWERS)
        with self._keeping_open(request["id"]):
            is_left = self.holds or answer == "none"
            await asyncio.sleep(math.inf if is_left else random.uniform(0, LONGEST_WAIT_S))
        allows = answer == "yes"
        self._folder.note("answered", turn_id=request["turn_id"], allows=allows, host=os.getpid())
        return allows

    async def _run(self, turn: str, context: "worker_pool.ToolContext") -> str:
        """Do something that must not be done twice."""
        self._folder.note("called", **vars(context) | {"turn_id": turn})
        with self._keeping_open(context.call_id):
            await asyncio.sleep(random.uniform(0, LONGEST_WAIT_S))
        return f"done for {context.session_id} #{turn}#"

    @contextmanager
    def _keeping_open(self, id: str) -> Iterator[None]:
        self.open.add(id)
        self.one_is_open.set()
        try:
            yield
        finally:
            self.open.discard(id)
            if not self.open:
                self.one_is_open.clear()


def describe(request: ApprovalRequest) -> Entry:
    names = ["id", "session_id", "turn_id", "route", "metadata", "redelivered"]
    assert request.expires_at
    facts = {"expires_at": request.expires_at.timestamp(), "host": os.getpid()}
    return facts | {name: getattr(request, name) for name in names}
