"""All that a script can do to the world. Each action is given the world and one session."""

from worker_pool._core import inputs
from worker_pool._core.phases import SuspendRequest
from worker_pool._core.prompts import keys, next_turn
from worker_pool._core.slots import Slots
from worker_pool._core.status import Slot
from worker_pool._core.suspend import decide
from worker_pool._results import ErrorCode

DURATIONS_S = (0.1, 1, 3, 6, 100, 400, 1000)


# What a host does.


def submit(world, session):
    if not session.status.closing:
        session.submit()


def merge(world, session):
    for _ in range(world.random.randint(1, 4)):
        if not session.status.closing:
            session.submit("merge")


def steer(world, session):
    if not session.status.closing:
        session.submit("steer")


def schedule(world, session):
    if not session.status.closing:
        session.submit(world.random.choice(["queue", "merge", "steer"]), later=True)


def come_due(world, session):
    if session.scheduled:
        session.come_due()


def cancel(world, session):
    if session.accepted:
        key = world.random.choice(session.accepted[-4:])
        session.may_be_cut.add(key)
        if session.status.running and session.status.running.key == key:
            session.may_be_forced = True
        session.handle(inputs.CancelAsked(key))


def drain(world, _):
    """Drain the pool and replace it, as a redeploy does."""
    for session in world.sessions:
        session.handle(inputs.DrainAsked())
    world.settle(turns_end=True)
    assert all(session.had_fault or not session.status.in_turn for session in world.sessions)
    kill_host(world, _)


def wake(world, session):
    if not session.status.closing:
        session.active = session.status.active = True
        session.handle(inputs.WakeAsked())


def suspend(world, session):
    status, request = session.status, SuspendRequest("manual")
    if decide(status, request) in ("deferred", "suspended"):
        current = status.queue[0].key if status.state == "starting" and status.queue else None
        session.deferred.setdefault(status.generation, current)
    session.handle(inputs.SuspendAsked(request))


def force(world, session):
    request = SuspendRequest("manual", force=True)
    if decide(session.status, request) == "suspended":
        session.allow_cut()
    session.handle(inputs.SuspendAsked(request))


def sweep(world, _):
    for session in world.sessions:
        if session.status.slot(world.now, world.limits.background_grace_s) is Slot.IDLE:
            session.handle(inputs.SuspendAsked(SuspendRequest.for_idle("sweep")))


def interrupt(world, session):
    session.allow_cut()
    if not session.status.in_turn:
        session.may_be_cut.update(
            keys(next_turn(session.status.queue, world.limits.max_prompt_chars))
        )
    session.handle(inputs.InterruptAsked(queued=False))


def interrupt_all(world, session):
    session.allow_cut()
    session.may_be_cut.update(session.open_turns)
    session.handle(inputs.InterruptAsked(queued=True))


def configure(world, session):
    if session.resumable and not session.status.closing:
        session.outdated = session.status.generation if session.status.worker else None
        session.handle(inputs.Reconfigured())


def transfer(world, session):
    """Begin a transfer, or end the one that is under way."""
    if session.active and not session.status.closing:
        session.handle(inputs.Transferring(not session.status.transferring))


def close(world, session):
    if session.active and not session.status.transferring:
        session.allow_cut()
        session.may_be_cut.update(session.open_turns)
        session.handle(inputs.Closing(ErrorCode.STOPPED, force=True))


def detach(world, _):
    _begin_shutdown(world, force=False, detach=True)
    world.settle()
    for session in world.sessions:
        status = session.status
        assert session.had_fault or not status.worker or status.stays_after_detach
    kill_host(world, _)


def shut_down(world, _):
    _begin_shutdown(world, force=False)
    for _step in range(world.random.randrange(10)):
        world.step()
    for session in world.sessions:
        session.allow_cut()
    _begin_shutdown(world, force=True)
    world.pass_time(world.limits.orphan_grace_s + 2 * world.limits.start_timeout_s)
    assert not any(session.worker or session.status.worker for session in world.sessions)
    kill_host(world, _)


def _begin_shutdown(world, *, force, detach=False):
    world.slots.stop_allocating()
    for session in world.sessions:
        session.handle(inputs.Closing(ErrorCode.SHUTDOWN, force, detach))


def approve(world, session):
    if session.approvals:
        session.approve()


# What a CLI does.


def start_task(world, session):
    if (worker := session.worker) and worker.serving and worker.turn:
        worker.start_task()


def finish_task(world, session):
    if (worker := session.worker) and worker.serving and worker.tasks:
        worker.finish_task()


def ask_approval(world, session):
    if (worker := session.worker) and worker.serving and worker.turn:
        worker.ask_approval()


def run_tool(world, session):
    if (worker := session.worker) and worker.serving and worker.turn and worker.prompted:
        worker.take_steers()


def hit_limit(world, session):
    if (worker := session.worker) and worker.serving and worker.turn:
        worker.finish_turn("limited")


# The clock, and faults.


def wait(world, _):
    world.pass_time(world.random.choice(DURATIONS_S))


def hold_up_host(world, _):
    """Block the host's loop, while the workers go on."""
    for session in world.sessions:
        session.had_fault = True
        while session.link and session.link.can_react():
            session.link.react()
    world.now += world.random.choice(DURATIONS_S)
    for session in world.sessions:
        session.tick()


def stale_message(world, session):
    old = [event for event in session.received if event.generation < session.status.generation]
    if old:
        session.tick()
        before = repr(session.status)
        assert session.handle(world.random.choice(old)) == []
        assert repr(session.status) == before


def kill_worker(world, session):
    if process := world.random.choice([session.link, session.worker]):
        _expect_crash(session)
        process.die()


def kill_cli(world, session):
    if (worker := session.worker) and worker.serving and not worker.orphaned_at:
        _expect_crash(session)
        worker.send_exit_report("the CLI was ended by signal 9")


def _expect_crash(session):
    session.had_fault = True
    session.may_be_cut.add(session.files.last_turn)


def kill_host(world, _):
    world.slots, world.waiters = Slots(world.limits.max_live), []
    for session in world.sessions:
        if (worker := session.worker) and not worker.orphaned_at:
            worker.lose_host(world.now)
        if world.limits.turn_timeout_s:
            # The host may have timed the turn out, and now forgets that it did.
            session.may_be_cut.add(session.files.last_turn)
        session.lose_memory()
    for session in sorted(world.sessions, key=lambda session: not session.live):
        session.reopen()


def freeze(world, session):
    """Freeze the session's worker, or let a frozen one go on."""
    if session.link:
        session.had_fault = True
        session.link.frozen = not session.link.frozen


def ignore_interrupts(world, session):
    if session.worker:
        session.worker.ignores_interrupts = True


def break_starts(world, session):
    session.had_fault = True
    session.files.broken_starts = world.random.randint(1, 4)


# Orders of events that random scripts seldom reach.


def crash_in_a_turn(world, session):
    submit(world, session)
    world.settle()
    world.random.choice([kill_worker, kill_cli, kill_host])(world, session)


def steer_a_turn(world, session):
    merge(world, session)
    world.settle()
    steer(world, session)
    world.settle()
    run_tool(world, session)
    steer(world, session)


def crash_in_a_steered_turn(world, session):
    steer_a_turn(world, session)
    world.random.choice([kill_worker, kill_cli, kill_host])(world, session)


def crash_after_a_slow_commit(world, session):
    """Something that takes no lock happens while a prompt is stored. Soon the host is killed."""
    submit(world, session)
    world.settle(turns_end=True)
    if session.status.closing:
        return
    if (meanwhile := world.random.choice([come_due, suspend, finish_task, kill_cli])) is come_due:
        schedule(world, session)
    session.submit(during_commit=lambda: meanwhile(world, session))
    for _ in range(world.random.randrange(3)):
        world.step()
    kill_host(world, session)


def suspend_as_a_task_reports(world, session):
    submit(world, session)
    world.settle()
    start_task(world, session)
    world.settle(turns_end=True)
    if worker := session.worker:
        suspend(world, session)
        world.pass_time(world.limits.background_grace_s - 1)
        world.now += 1
        session.tick()
        if worker is session.worker:
            finish_task(world, session)


USES = [submit] * 6 + [wait, start_task, finish_task, suspend] * 3 + [wake, transfer] * 2
USES += [ask_approval, approve]
USES += [sweep, configure, hit_limit, stale_message, suspend_as_a_task_reports]
CHAT = [merge, steer, run_tool] * 2 + [schedule, come_due, steer_a_turn]
CUTS = [cancel, cancel, force, interrupt, interrupt_all, close, shut_down]
FAULTS = [kill_worker, kill_cli, kill_host, detach, freeze, hold_up_host]
FAULTS += [ignore_interrupts, break_starts, crash_in_a_turn, crash_in_a_turn]
FAULTS += [drain, crash_in_a_steered_turn, crash_after_a_slow_commit]
