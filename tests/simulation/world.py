"""A few sessions that share their slots and a clock."""

import random

from tests.simulation.model_session import ModelSession
from worker_pool._core import inputs
from worker_pool._core.slots import Slots

MOST_STEPS = 5_000


class World:
    """The simulated pool. `seed` decides the order of steps that could come in any order."""

    def __init__(self, limits, resumables, seed):
        self.limits, self.random, self.now = limits, random.Random(seed), 1.0
        self.slots, self.waiters = Slots(limits.max_live), []
        self.sessions = [
            ModelSession(self, *pair) for pair in zip("abcd", resumables, strict=False)
        ]

    def share_slots(self, session):
        slot = session.status.slot(self.now, self.limits.background_grace_s)
        self.slots.update(session, slot, self.now)
        if not session.status.wants_worker:
            self.waiters = [waiter for waiter in self.waiters if waiter is not session]
        elif session not in self.waiters:
            self.waiters.append(session)
        self.slots.allocate(self._handle)

    def _handle(self, session, input):
        session.handle(input)
        if isinstance(input, inputs.SlotGranted):
            assert self.slots.next_to_grant() is not session
        else:
            assert session.status.state == "retiring"

    def step(self, *, turns_end=True):
        """Take one step, or return False if nothing can happen."""
        steps = [step for session in self.sessions for step in session.steps()]
        if turns_end:
            workers = [session.worker for session in self.sessions]
            steps += [
                worker.finish_turn
                for worker in workers
                if worker and worker.serving and worker.turn
            ]
        if steps:
            self.random.choice(steps)()
        live = [session for session in self.sessions if session.resumable and session.worker]
        assert len(live) <= self.limits.max_live, "max_live was passed"
        return bool(steps)

    def settle(self, *, turns_end=False):
        assert not all(self.step(turns_end=turns_end) for _ in range(MOST_STEPS)), "it never rests"

    def pass_time(self, seconds):
        """Move the clock on. Everything keeps up with it, except that no turn ends."""
        until = self.now + seconds
        for _ in range(MOST_STEPS):
            self.settle()
            timers = [(s.machine.next_tick_at(), s) for s in self.sessions]
            at, session = min(((at, s) for at, s in timers if at), key=_time, default=(None, None))
            if at is None or at > until:
                self._set_clock(until)
                return
            self._set_clock(max(at, self.now))
            self.settle()  # An orphan's grace may have run out on the way.
            session.tick()
        raise AssertionError("a timer spins")

    def _set_clock(self, now):
        self.now = now
        for session in self.sessions:
            worker = session.worker
            if (
                worker
                and worker.orphaned_at
                and now >= worker.orphaned_at + self.limits.orphan_grace_s
            ):
                session.may_be_cut.add(worker.turn)
                worker.die()

    def stop_faults(self):
        for session in self.sessions:
            session.files.broken_starts = 0
            for process in filter(None, (session.link, session.worker)):
                process.frozen = process.ignores_interrupts = False
            while session.scheduled:
                session.come_due()
            if session.status.transferring:
                session.handle(inputs.Transferring(False))


def _time(timer):
    return timer[0]
