"""The promises hold in any order of events. Each step is audited in model_session.py.

SIMULATION_EXAMPLES=2000 makes a long run.
"""

import copy
import os

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.simulation.actions import CHAT, CUTS, FAULTS, USES
from tests.simulation.world import MOST_STEPS, World
from worker_pool import Limits
from worker_pool._core import inputs
from worker_pool._core.phases import SuspendRequest
from worker_pool._core.suspend import decide

EXAMPLES = int(os.environ.get("SIMULATION_EXAMPLES", 100))


def examples(count):
    """Return the settings for Hypothesis. Shrinking is off, as it takes minutes on these
    scripts."""
    return settings(max_examples=count, phases=[Phase.generate], report_multiple_bugs=False)


def worlds(turn_timeouts=(None, None, 50)):
    limits = st.builds(
        Limits,
        max_live=st.integers(1, 3),
        idle_timeout_s=st.sampled_from([900, 30, None]),
        turn_timeout_s=st.sampled_from(turn_timeouts),
        stall_timeout_s=st.none(),  # The model workers give no signs of life.
    )
    resumables = st.sampled_from([(True, True, True, True), (True, True, True, False)])
    return st.tuples(limits, resumables, st.integers(0, 2**16))


def scripts(actions):
    """Each line is an action, its session, and how many steps the world takes after it."""
    steps = st.sampled_from([0, 1, 2, 4, 8, 16])
    lines = [(action, session) for action in actions for session in (0, 0, 0, 1, 1, 2, 3)]
    return st.lists(st.tuples(st.sampled_from(lines), steps), min_size=30, max_size=80)


def play(setting, script, check=lambda world: None):
    world = World(*setting)
    for (action, index), steps in script:
        action(world, world.sessions[index])
        check(world)
        for _ in range(steps):
            if world.step():
                check(world)
    return world


def run_out(world):
    """Run with no more faults or prompts, until every turn and deferred suspend is done."""
    world.stop_faults()
    for _ in range(MOST_STEPS):
        world.settle(turns_end=True)
        if not any(session.open_turns or session.status.wake_callers for session in world.sessions):
            break
        world.pass_time(world.limits.background_grace_s)
    world.pass_time(world.limits.background_grace_s)
    for session in world.sessions:
        assert not session.open_turns and not session.status.wake_callers
        assert not (session.status.worker and session.status.generation in session.deferred)
        for turn in session.files.transcript:
            if turn.result.text:
                assert session.outcomes[turn.key] == turn.result, "a finished reply was lost"


@examples(EXAMPLES * 2)
@given(worlds(), scripts(USES + CHAT + CUTS + FAULTS))
def test_the_promises_hold_under_faults_and_all_ends_once_they_stop(setting, script):
    world = play(setting, script)
    run_out(world)
    if world.limits.idle_timeout_s:
        world.pass_time(world.limits.idle_timeout_s)
        assert all(session.status.at_rest for session in world.sessions if session.resumable)


@examples(EXAMPLES)
@given(worlds(turn_timeouts=[None]), scripts(USES))
def test_with_no_force_and_no_fault_every_prompt_runs_once_in_order_to_its_end(setting, script):
    world = play(setting, script)
    run_out(world)
    for session in world.sessions:
        assert session.files.ran == session.accepted
        assert all(session.outcomes[key].text == f"answer to {key}" for key in session.accepted)


@examples(EXAMPLES)
@given(worlds(turn_timeouts=[None]), scripts(USES + CHAT * 2))
def test_with_no_force_and_no_fault_every_merged_steered_or_late_prompt_runs_once(setting, script):
    world = play(setting, script)
    run_out(world)
    for session in world.sessions:
        assert sorted(session.files.ran) == sorted(session.accepted)
        for key in session.accepted:
            carrier = session.dispatched[key]
            assert session.outcomes[carrier or key].text == f"answer to {carrier or key}"
            assert (session.outcomes[key].outcome == "merged") == bool(carrier)


@examples(EXAMPLES // 4)
@given(worlds(), scripts(USES + FAULTS))
def test_sessions_that_never_stop_talking_starve_nobody(setting, script):
    world = play(setting, script)
    world.stop_faults()
    world.settle()
    for session in world.sessions:
        session.submit()
    awaited = [(session, session.accepted[-1]) for session in world.sessions]
    for step in range(4 * MOST_STEPS):
        if all(key in session.outcomes for session, key in awaited):
            return
        for session in world.sessions:
            while len(session.open_turns) < 3:
                session.submit()
        if not world.step() or step % 10 == 0:
            world.pass_time(40)
    raise AssertionError("a session was starved")


def check_dry_runs(world):
    for session in world.sessions:
        for request in (SuspendRequest("manual"), SuspendRequest("manual", force=True)):
            before = repr(session.status)
            foretold = decide(session.status, request)
            assert repr(session.status) == before
            machine = copy.deepcopy(session.machine, {id(world.limits): world.limits})
            effects = machine.handle(inputs.SuspendAsked(request), world.now)
            status = machine.status
            if foretold == "suspended":
                assert status.state == "retiring"
            elif foretold == "deferred":
                assert (
                    status.worker.deferred_suspend
                    and status.state is session.status.state
                    and not effects
                )
            else:
                assert repr(status) == before and not effects


@examples(EXAMPLES // 10)
@given(worlds(), scripts(USES + CUTS + FAULTS))
def test_in_every_state_a_dry_run_gives_what_the_real_call_then_does(setting, script):
    play(setting, script, check_dry_runs)
