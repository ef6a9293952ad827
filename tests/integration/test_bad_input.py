"""A wrong call names its cause, and loses nothing."""

import pytest

from tests.support.processes import frozen
from worker_pool import Demo, InvalidRequest, Limits, Pool, PoolLocked, QueueFull


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"prompt": ""}, "the prompt is empty"),
        ({"prompt": " \r\n"}, "the prompt is empty"),
        ({"prompt": "x" * 11}, "11 characters, and max_prompt_chars is 10"),
        ({"prompt": b"hi"}, "must be a string, not bytes"),
        ({"prompt": "a\ud83d"}, "lone surrogate"),
        ({"prompt": "hi", "turn_id": 7}, "turn_id must be a string"),
        ({"prompt": "hi", "metadata": {"at": object()}}, "metadata must be JSON"),
        ({"prompt": "hi", "metadata": float("nan")}, "metadata must be JSON"),
    ],
)
async def test_a_bad_prompt_creates_nothing(make_pool, arguments, cause):
    async with make_pool(max_prompt_chars=10) as pool:
        with pytest.raises(InvalidRequest, match=cause):
            await pool.session("chat").submit(**arguments)
        assert await pool.sessions() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"id": ""}, "the session id is empty"),
        ({"id": 42}, "must be a string, not int"),
        ({"id": "x" * 10_001}, "too long"),
        ({"id": "chat", "agent": "other"}, "unknown agent 'other': use one of demo"),
        ({"id": "chat", "cwd": "nowhere"}, "nowhere does not exist"),
        ({"id": "chat", "route": 42}, "route must be a string"),
        ({"id": "chat", "options": {1j}}, "options must be JSON"),
    ],
)
async def test_a_bad_session_is_not_created(pool, arguments, cause):
    with pytest.raises(InvalidRequest, match=cause):
        await pool.session(**arguments).submit("hi")
    assert await pool.sessions() == []


async def test_a_cwd_must_stay_the_same_and_must_stay(pool, tmp_path):
    chat = Pool.session(pool, "chat")  # This handle has no cwd.
    project, link = tmp_path / "project", tmp_path / "link"
    project.mkdir()
    link.symlink_to(project)
    await pool.session("chat", cwd=project).ask("one")
    assert (await pool.session("chat", cwd=link).ask("two")).outcome == "replied"
    with pytest.raises(InvalidRequest, match=f"has the cwd {project}"):
        await pool.session("chat", cwd=tmp_path).ask("three")

    await pool.session("chat").suspend()
    project.rmdir()
    reply = await chat.ask("four")
    assert reply.outcome == "failed" and str(project) in reply.error.message
    project.mkdir()
    assert (await chat.ask("{{recall}}")).text == "one\ntwo"


async def test_a_full_queue_refuses_only_new_prompts(make_pool):
    async with make_pool(max_queued=2) as pool:
        chat = pool.session("chat")
        await chat.wake()
        with frozen((await chat.info()).cli_pid):
            turns = [await chat.submit(text, turn_id=text) for text in "abc"]
            with pytest.raises(QueueFull, match=r"max_queued \(2\)"):
                await chat.submit("d", turn_id="d")
            assert (await chat.submit("c", turn_id="c")).id == "c"
        assert [(await turn).text for turn in turns] == ["echo: a", "echo: b", "echo: c"]
        assert (await chat.ask("d", turn_id="d")).text == "echo: d"


async def test_an_unknown_turn_is_named(pool):
    with pytest.raises(InvalidRequest, match="has no turn 'nope'"):
        await pool.session("chat").turn("nope")


async def test_an_id_is_only_text(pool, tmp_path):
    ids = ["../../escaped", "/", ".", "a\0b", "a\0c", " ", "'; DROP TABLE turns; --", "🧵" * 10_000]
    for id in ids:
        reply = await pool.session(id).ask("hi")
        assert (reply.session_id, reply.text) == (id, "echo: hi")
    assert [info.id for info in await pool.sessions()] == ids
    assert not [*tmp_path.rglob("escaped*"), *tmp_path.parent.glob("escaped*")]


async def test_a_prompt_of_the_greatest_size_arrives_whole(pool):
    prompt = "汉" * pool.limits.max_prompt_chars
    assert (await pool.session("chat").ask(prompt)).text == f"echo: {prompt}"


async def test_a_second_pool_is_refused_and_harms_nothing(pool, make_pool, state_dir):
    for second in (make_pool(), pool):
        with pytest.raises(PoolLocked):
            async with second:
                pass
    assert (await pool.session("chat").ask("hi")).text == "echo: hi"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (
            lambda: Limits(flush_budget_s=3),
            r"flush_budget_s \(3\) must be less than sigterm_after_s",
        ),
        (lambda: Limits(sigkill_after_s=2), "must be less than sigkill_after_s"),
        (lambda: Limits(memory_low=0.95), "must be less than memory_high"),
        (lambda: Limits(memory_high=92), "memory_high is a fraction"),
        (lambda: Limits(max_live=0), "max_live must be a whole number above 0"),
        (lambda: Limits(max_live=2.5), "max_live must be a whole number"),
        (lambda: Limits(send_timeout_s=float("inf")), "send_timeout_s must be a finite number"),
        (lambda: Demo(args="--model x"), "not one string"),
        (lambda: Pool(Demo, state_dir="s"), r"such as Demo\(\)"),
        (lambda: Pool({}, state_dir="s"), "agents must be"),
        (lambda: Pool(Demo(), state_dir="s", on_exit="wait"), "on_exit must be"),
        (lambda: Pool(Demo(), state_dir="s", sink=print), "subclass of Sink"),
    ],
)
def test_bad_settings_are_refused_at_once(make, cause):
    with pytest.raises(InvalidRequest, match=cause):
        make()


async def test_a_limit_that_is_too_large_is_called_so(pool):
    for call in (pool.sessions, pool.session("chat").turns, pool.session("chat").history):
        with pytest.raises(InvalidRequest, match="limit is too large"):
            await call(limit=10**30)
