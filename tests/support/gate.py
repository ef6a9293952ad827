"""Keeps the demo agent's turns waiting for an approval until the test lets them go on."""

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
        """Return a running turn, which ends with `echo: held` after `open`."""
        turn = await session.submit("held {{tool:wait}}")
        await in_state(session, "waiting")
        return turn

    def open(self, session):
        self._opened[session.id].set()
