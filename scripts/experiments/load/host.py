"""The chat bot that serves the day, in a process that has only the scratch environment."""

import asyncio
import os
import sys
import time
from collections import defaultdict

from scripts.experiments.common.agents import agent
from scripts.experiments.common.child import report, request, wait_for_release
from scripts.experiments.common.machine import memory_mb, tree
from scripts.experiments.load.day import Arrival, Day, arrivals
from scripts.experiments.load.results import fate
from worker_pool import Limits, Message, Pool, Sink

TICKS = 100
SHORTEST_TICK_S = 0.1


class RecordingPlatform(Sink):
    max_chars = 1_000_000  # Each reply fits one message, even with notices echoed in it.

    def __init__(self) -> None:
        self.posted: dict[str | None, list[str]] = defaultdict(list)
        self.posted_at: dict[str | None, float] = {}

    async def send(self, message: Message) -> str:
        if message.metadata and message.metadata["send_fails"]:
            raise ConnectionError("the platform is down")
        self.posted[message.turn_id].append(message.text)
        self.posted_at[message.turn_id] = time.monotonic()
        return message.key


class LoadBot:
    def __init__(self, day: Day, policy: str) -> None:
        self._day, self._policy, self._platform = day, policy, RecordingPlatform()
        limits = Limits(
            max_live=day.most_live(policy),
            idle_timeout_s=None if policy == "never" else day.idle_timeout_s,
            max_queued=day.prompts,
        )
        self._pool = Pool(agent(day.agent), state_dir="state", sink=self._platform, limits=limits)
        self._turns: list[tuple[str, float, float]] = []
        self._began = time.monotonic()

    async def play(self) -> None:
        async with self._pool, asyncio.TaskGroup() as background:
            self._began = time.monotonic()
            endless = [background.create_task(task) for task in (self._tick(), self._rotate())]
            async with asyncio.TaskGroup() as prompts:
                # A prompt comes on time however far behind the pool is, as a person's does.
                for number, arrival in enumerate(arrivals(self._day)):
                    await self._sleep_until(arrival.at_s)
                    prompts.create_task(self._ask(number, arrival))
            await self._sleep_until(self._day.duration_s)
            for task in endless:
                task.cancel()
            starts = sum(info.generation for info in await self._pool.sessions(memory=False))
            await self._report(turns=self._turns, starts=starts)
            wait_for_release()  # The pool must stay open while its memory is last measured.

    async def _ask(self, number: int, arrival: Arrival) -> None:
        prompt, session = f"prompt {number}.", self._pool.session(f"chat-{arrival.session}")
        turn = await session.submit(
            f"{{{{slow:{arrival.turn_s}}}}}{prompt}", metadata={"send_fails": arrival.send_fails}
        )
        reply, deliveries = await turn, await turn.deliveries()
        ended_s = self._platform.posted_at.get(turn.id, time.monotonic()) - self._began
        outcome = fate(prompt, reply, deliveries, self._platform.posted[turn.id])
        self._turns.append((outcome, ended_s, ended_s - arrival.at_s - arrival.turn_s))

    async def _rotate(self) -> None:
        at_s = self._day.rotate_s
        while self._policy != "never" and at_s:
            await self._sleep_until(at_s)
            await self._pool.suspend_all(reason="rotation", force=self._policy == "kill")
            at_s += self._day.rotate_s

    async def _tick(self) -> None:
        while True:
            await self._report()
            await asyncio.sleep(max(SHORTEST_TICK_S, self._day.duration_s / TICKS))

    async def _report(self, **more: object) -> None:
        live = len(await self._pool.sessions(live_only=True, memory=False))
        now = time.monotonic()
        report(clock=now, at_s=now - self._began, live=live, done=len(self._turns), **more)

    async def _sleep_until(self, at_s: float) -> None:
        await asyncio.sleep(self._began + at_s - time.monotonic())


async def measure_session(name: str) -> None:
    """Report the memory that the larger of two live sessions does not share with the other."""
    async with Pool(agent(name), state_dir="state") as pool:
        for id in ("first", "second"):
            if error := (await pool.session(id).ask("hello")).error:
                sys.exit(f"{name} does not answer: {error.message}")
        workers = [info.worker_pid for info in await pool.sessions(memory=False)]
        report(session_mb=max(memory_mb(tree(pid), "uss") for pid in workers if pid))


if __name__ == "__main__":
    settings = request()
    os.chdir(settings["folder"])
    day, policy = Day(**settings["day"]), settings["policy"]
    asyncio.run(LoadBot(day, policy).play() if policy else measure_session(day.agent))
