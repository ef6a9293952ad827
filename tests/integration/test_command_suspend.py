"""`worker-pool suspend`, on one pool and on several."""

import pytest

from tests.support.operating import FOR_EVER, command, run, serving
from tests.support.processes import frozen
from tests.support.waiting import in_state
from worker_pool import Demo, Pool, control


@pytest.fixture
async def pool(make_pool):
    agents = {"demo": Demo(), "fixed": Demo(resumable=False)}
    async with make_pool(agents) as pool, control.serve(pool):
        yield pool


@pytest.fixture
def suspend(state_dir):
    return lambda *words: run("suspend", *words, "--state-dir", state_dir)


async def states(pool):
    return {info.id: info.state for info in await pool.sessions(memory=False)}


def outcomes(ran):
    return {result["session_id"]: result["outcome"] for result in ran.json["results"]}


async def test_a_dry_run_says_exactly_what_the_real_one_does(pool, suspend):
    await pool.session("idle").wake()
    await pool.session("busy").submit(FOR_EVER)
    await pool.session("asleep").send("hello")
    await pool.session("fixed", agent="fixed").wake()
    await in_state(pool.session("busy"), "working")
    before = await states(pool)

    dry = await suspend("all", "--dry-run")
    assert await states(pool) == before
    assert (await pool.session("busy").info()).suspend_pending_since is None
    real = await suspend("all")

    *lines, total = real.out.splitlines()
    assert [line.split()[:2] for line in lines] == [
        ["suspended", "idle"],
        ["deferred", "busy"],
        ["skipped", "asleep"],
        ["skipped", "fixed"],
    ]
    assert total == "Total: 1 suspended, 1 deferred, 2 skipped, 0 failed"
    assert dry.out.splitlines()[:-1] == lines
    assert (dry.status, real.status) == (0, 0)
    assert await states(pool) == before | {"idle": "dormant"}


async def test_force_takes_a_busy_session_named_by_a_prefix(pool, suspend, state_dir):
    turn = await pool.session("chat/42").submit(FOR_EVER)
    await in_state(pool.session("chat/42"), "working")
    ran = await suspend("ch", "--force", "--reason", "rotation", "--json")
    result = {"state_dir": str(state_dir), "session_id": "chat/42", "outcome": "suspended"}
    assert ran.json == {"results": [result]}
    assert (await turn).outcome == "interrupted"
    assert (await pool.session("chat/42").wait_dormant()).reason == "rotation"


async def test_an_ambiguous_or_unknown_id_fails_and_the_others_go_on(pool, suspend):
    await pool.session("chat-1").wake()
    await pool.session("chat-12").wake()
    ran = await suspend("chat", "chat-1", "nobody")
    assert ran.status == 1
    assert "'chat' is ambiguous" in ran.out
    assert ran.out.endswith("1 suspended, 0 deferred, 0 skipped, 2 failed\n")
    assert await states(pool) == {"chat-1": "dormant", "chat-12": "idle"}
    assert (await suspend("")).status == 2


async def test_a_session_in_transfer_fails_as_it_keeps_its_worker(pool, suspend):
    await pool.session("chat").wake()
    async with pool.session("chat").transfer("thread"):
        ran = await suspend("chat", "--json")
    assert (ran.status, outcomes(ran)) == (1, {"chat": "session_transferring"})


async def test_exact_offline_and_unknown_are_kept_apart(pool, suspend, tmp_path):
    await pool.session("chat").wake()
    offline, mute = tmp_path / "offline", tmp_path / "mute"
    async with Pool(Demo(), state_dir=offline):
        pass
    async with Pool(Demo(), state_dir=mute):
        words = ("all", "--state-dir", offline, "--state-dir", mute)
        dry = await suspend(*words, "--dry-run", "--json")
        real = await suspend(*words)
    assert {result["state_dir"]: result["outcome"] for result in dry.json["results"]} == {
        str(pool.state_dir): "suspended",
        str(offline): "supervisor_offline",
        str(mute): "unknown",
    }
    assert (dry.status, real.status) == (0, 1)
    assert dry.err.startswith(f"Warning: the pool in {mute} is up")
    assert real.out.endswith("1 suspended, 0 deferred, 1 skipped, 1 failed\n")


@pytest.mark.parametrize("which", ["all", "chat"])
async def test_a_hung_pool_delays_no_other(pool, which, tmp_path):
    await pool.session("chat").wake()
    both = ("--state-dir", tmp_path / "hung", "--state-dir", pool.state_dir)
    async with serving(*both[:2]) as hung:
        with frozen(hung.pid):
            async with command("suspend", which, *both, "--timeout", 3600) as process:
                assert (await process.stdout.readline()).startswith(b"suspended  chat in")
                assert process.returncode is None
    assert await states(pool) == {"chat": "dormant"}


async def test_a_prefix_is_not_guessed_while_a_pool_cannot_be_read(pool, suspend, tmp_path):
    await pool.session("chat-12").wake()
    async with Pool(Demo(), state_dir=tmp_path / "mute") as mute:
        await mute.session("chat-1").send("hello")
        ran = await suspend("chat-1", "--state-dir", mute.state_dir)
    assert (ran.status, await states(pool)) == (1, {"chat-12": "idle"})
    assert "give the whole id" in ran.out
