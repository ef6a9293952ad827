"""Holds turns of the demo agent open for as long as a test likes, at their approval."""

import asyncio
from collections import defaultdict

from tests.support.waiting import in_state


class Gate:
    """Give `approve` to the pool as its approver."""

    def __init__(self):
        self._opened = defaultdict(asyncio.Event)

    async def approve(self, request):
        await self._opened[request.session_id].wait()
        return True

    async def hold(self, session):
        """A turn that is under way, and that ends with `echo: held` after `open`."""
        turn = await session.submit("held {{tool:wait}}")
        await in_state(session, "waiting")
        return turn

    def open(self, session):
        self._opened[session.id].set()
