"""A few sessions that share their places and a clock."""

import random

from tests.simulation.model_session import ModelSession
from worker_pool._core import inputs
from worker_pool._core.slots import Slots
from worker_pool._host.capacity import of_idle

MOST_STEPS = 5_000


class World:
    """`seed` decides the order of steps that could come in any."""

    def __init__(self, limits, resumables, seed):
        self.limits, self.random, self.now = limits, random.Random(seed), 1.0
        self.places, self.waiters, self._sharing = Slots(limits.max_live), [], False
        self.sessions = [
            ModelSession(self, *pair) for pair in zip("abcd", resumables, strict=False)
        ]

    def share_places(self, session):
        seat = session.status.seat(self.now, self.limits.background_grace_s)
        self.places.update(session, seat, self.now)
        if not session.status.wants_worker:
            self.waiters = [waiter for waiter in self.waiters if waiter is not session]
        elif session not in self.waiters:
            self.waiters.append(session)
        if self._sharing:
            return
        self._sharing = True
        while waiter := self.places.next_to_place():
            waiter.handle(inputs.Placed())
            assert self.places.next_to_place() is not waiter
        while idler := self.places.next_to_evict():
            idler.handle(inputs.SuspendAsked(of_idle("capacity")))
            assert idler.status.state == "retiring"
        self._sharing = False

    def step(self, *, turns_end=True):
        """False if nothing can happen."""
        steps = [step for session in self.sessions for step in session.steps()]
        if turns_end:
            hosts = [session.host for session in self.sessions]
            steps += [host.finish_turn for host in hosts if host and host.serving and host.turn]
        if steps:
            self.random.choice(steps)()
        live = [session for session in self.sessions if session.resumable and session.host]
        assert len(live) <= self.limits.max_live, "max_live was passed"
        return bool(steps)

    def settle(self, *, turns_end=False):
        assert not all(self.step(turns_end=turns_end) for _ in range(MOST_STEPS)), "it never rests"

    def pass_time(self, seconds):
        """All but the turns themselves keep up with the clock."""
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
            host = session.host
            if host and host.orphaned_at and now >= host.orphaned_at + self.limits.orphan_grace_s:
                session.may_be_cut.add(host.turn)
                host.die()

    def stop_faults(self):
        for session in self.sessions:
            session.files.broken_starts = 0
            for process in filter(None, (session.link, session.host)):
                process.frozen = process.deaf = False
            if session.status.transferring:
                session.handle(inputs.Transferring(False))


def _time(timer):
    return timer[0]
