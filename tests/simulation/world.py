"""A few sessions that share their places and a clock, and all that can be done to them."""

import random

from tests.simulation.model_session import ModelSession
from worker_pool._core import events
from worker_pool._core.places import Places
from worker_pool._core.status import Request, Seat
from worker_pool._core.suspend import decide
from worker_pool._parent.capacity import of_idle
from worker_pool._results import ErrorCode

MOST_STEPS = 5_000
DURATIONS_S = (0.1, 1, 3, 6, 100, 400, 1000)


class World:
    """`seed` decides the order of steps that could come in any."""

    def __init__(self, limits, resumables, seed):
        self.limits, self.random, self.now = limits, random.Random(seed), 1.0
        self.places, self.waiters, self._sharing = Places(limits.max_live), [], False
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
            waiter.handle(events.Placed())
            assert self.places.next_to_place() is not waiter
        while idler := self.places.next_to_evict():
            idler.handle(events.SuspendAsked(of_idle("capacity")))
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
                session.handle(events.Transferring(False))


def _time(timer):
    return timer[0]


# What a host does.


def submit(world, session):
    if not session.status.closing:
        session.submit()


def wake(world, session):
    if not session.status.closing:
        session.active = session.status.active = True
        session.handle(events.Woken())


def suspend(world, session):
    status, request = session.status, Request("manual")
    if decide(status, request) in ("deferred", "suspended"):
        current = status.queue[0] if status.state == "starting" and status.queue else None
        session.claims.setdefault(status.generation, current)
    session.handle(events.SuspendAsked(request))


def force(world, session):
    request = Request("manual", force=True)
    if decide(session.status, request) == "suspended":
        session.allow_cut()
    session.handle(events.SuspendAsked(request))


def sweep(world, _):
    for session in world.sessions:
        if session.status.seat(world.now, world.limits.background_grace_s) is Seat.IDLE:
            session.handle(events.SuspendAsked(of_idle("sweep")))


def interrupt(world, session):
    session.allow_cut()
    if session.status.queue and not session.status.in_turn:
        session.may_be_cut.add(session.status.queue[0])
    session.handle(events.InterruptAsked(queued=False))


def interrupt_all(world, session):
    session.allow_cut()
    session.may_be_cut.update(session.open_turns)
    session.handle(events.InterruptAsked(queued=True))


def configure(world, session):
    if session.resumable and not session.status.closing:
        session.outdated = session.status.generation if session.status.worker else None
        session.handle(events.Reconfigured())


def transfer(world, session):
    """Begins one, or ends it."""
    if session.active and not session.status.closing:
        session.handle(events.Transferring(not session.status.transferring))


def close(world, session):
    if session.active and not session.status.transferring:
        session.allow_cut()
        session.may_be_cut.update(session.open_turns)
        session.handle(events.Closing(ErrorCode.STOPPED, force=True))


def detach(world, _):
    _tell_of_shutdown(world, force=False)
    world.settle()
    kill_host(world, _)


def shut_down(world, _):
    _tell_of_shutdown(world, force=False)
    for _step in range(world.random.randrange(10)):
        world.step()
    for session in world.sessions:
        session.allow_cut()
    _tell_of_shutdown(world, force=True)
    world.pass_time(world.limits.orphan_grace_s + 2 * world.limits.start_timeout_s)
    assert not any(session.host or session.status.worker for session in world.sessions)
    kill_host(world, _)


def _tell_of_shutdown(world, *, force):
    for session in world.sessions:
        session.status.closing = ErrorCode.SHUTDOWN
    for session in world.sessions:
        session.handle(events.Closing(ErrorCode.SHUTDOWN, force))


# What a CLI does.


def start_task(world, session):
    if (host := session.host) and host.serving and host.turn:
        host.start_task()


def finish_task(world, session):
    if (host := session.host) and host.serving and host.tasks:
        host.finish_task()


def ask_approval(world, session):
    if (host := session.host) and host.serving and host.turn:
        host.pipe.append(events.Approvals(1))


def hit_limit(world, session):
    if (host := session.host) and host.serving and host.turn:
        host.finish_turn("limited")


# The clock, and faults.


def wait(world, _):
    world.pass_time(world.random.choice(DURATIONS_S))


def hold_up_host(world, _):
    """The workers go on, while the host's loop is blocked."""
    for session in world.sessions:
        session.troubled = True
        while session.link and session.link.can_react():
            session.link.react()
    world.now += world.random.choice(DURATIONS_S)
    for session in world.sessions:
        session.tick()


def stale_message(world, session):
    old = [event for event in session.heard if event.generation < session.status.generation]
    if old:
        session.tick()
        before = repr(session.status)
        assert session.handle(world.random.choice(old)) == []
        assert repr(session.status) == before


def kill_worker(world, session):
    if process := world.random.choice([session.link, session.host]):
        _expect_crash(session)
        process.die()


def kill_cli(world, session):
    if (host := session.host) and host.serving and not host.orphaned_at:
        _expect_crash(session)
        host.say_farewell("the CLI was ended by signal 9")


def _expect_crash(session):
    session.troubled = True
    session.may_be_cut.update(session.files.ran[-1:])


def kill_host(world, _):
    world.places, world.waiters = Places(world.limits.max_live), []
    for session in world.sessions:
        if (host := session.host) and not host.orphaned_at:
            host.lose_parent(world.now)
        if world.limits.turn_timeout_s:
            session.may_be_cut.update(session.files.ran[-1:])  # The cause goes with the host.
        session.lose_memory()
    for session in sorted(world.sessions, key=lambda session: not session.live):
        session.reopen()


def freeze(world, session):
    """Or thaw."""
    if session.link:
        session.troubled = True
        session.link.frozen = not session.link.frozen


def ignore_interrupts(world, session):
    if session.host:
        session.host.deaf = True


def break_starts(world, session):
    session.troubled = True
    session.files.broken_starts = world.random.randint(1, 4)


USES = [submit] * 6 + [wait, start_task, finish_task, suspend] * 3 + [wake, transfer] * 2
USES += [sweep, configure, ask_approval, hit_limit, stale_message]
CUTS = [force, interrupt, interrupt_all, close, shut_down]
FAULTS = [kill_worker, kill_cli, kill_host, detach, freeze, hold_up_host]
FAULTS += [ignore_interrupts, break_starts]
