"""The commands that page through, copy and delete a pool's sessions."""

import asyncio
import shutil

import pytest

from tests.support.operating import FOR_EVER, Curl, run
from tests.support.waiting import in_state
from worker_pool import Demo, Pool, control
from worker_pool._cli.top import DORMANT_IN_A_PIPE


@pytest.fixture
async def pool(pool):
    async with control.serve(pool):
        yield pool


@pytest.fixture
def here(state_dir):
    return "--state-dir", state_dir


async def listed(*words):
    return [info["id"] for info in (await run("list", "--json", *words)).json["sessions"]]


async def test_list_pages_through_the_open_or_the_closed_sessions(pool, here):
    for id in ("One & Two", "b", "c", "d"):
        await pool.session(id).send("hello")
    await pool.session("c").close()
    assert await listed("--limit", 1, *here) == ["One & Two"]
    assert await listed("--after", "One & Two", *here) == ["b", "d"]
    assert await listed("--closed", *here) == ["c"]


async def test_top_and_the_metrics_count_the_dormant_sessions_that_they_do_not_read(pool, here):
    ids = map(str, range(DORMANT_IN_A_PIPE + 3))
    await asyncio.gather(*(pool.session(id).configure(None) for id in ids))
    await pool.session("newest").submit(FOR_EVER)
    await in_state(pool.session("newest"), "working")
    ran = await run("top", "--json", *here)
    assert (ran.json["sessions"][0]["id"], ran.json["more_dormant"]) == ("newest", 3)
    assert "3 dormant sessions are left out" in ran.err
    _, metrics = await Curl.of(pool.state_dir).get("/metrics")
    assert f'sessions{{state="dormant"}} {DORMANT_IN_A_PIPE + 3}.0' in metrics


async def test_a_conversation_is_forked_rewound_and_taken_over(pool, here, cwd, monkeypatch):
    for word in ("walnut", "pecan"):
        await pool.session("chat").ask(word, turn_id=word)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(cwd))
    shutil.copy((await pool.session("chat").info()).transcript_path, "old.jsonl")
    for words, id, recalled in [
        (("fork", "chat", "fork", "--at", "walnut"), "fork", "walnut"),
        (("rewind", "chat", "walnut"), "chat", "(nothing)"),
        (("take-over", "taken", "old.jsonl"), "taken", "walnut\npecan"),
    ]:
        assert (await run(*words, *here)).status == 0
        assert (await pool.session(id).ask("{{recall}}")).text == recalled


async def test_an_exported_session_is_imported_under_a_new_id_with_its_context(pool, here):
    await pool.session("chat").ask("walnut")
    assert (await run("export", "chat", "chat.pool", *here)).out == "Exported chat to chat.pool\n"
    taken = await run("import", "chat.pool", *here)
    assert (taken.status, "is in use" in taken.err) == (1, True)
    assert (await run("import", "chat.pool", "--id", "copy", *here)).out == "Imported copy\n"
    assert (await pool.session("copy").ask("{{recall}}")).text == "walnut"


async def test_a_backup_holds_what_a_purge_then_deletes(pool, here, cwd):
    await pool.session("chat").send("hello")
    assert (await run("backup", "copy", *here)).out == "Backed up to copy\n"
    purge = ("purge", *here, "--inactive-days")
    assert (await run(*purge, 1)).out == "Total: 0 deleted\n"
    assert (await run(*purge, 0, "--dry-run")).out == "chat\nDry run: 1 would be deleted\n"
    assert (await run(*purge, 0, "--json")).json == {"ids": ["chat"]}
    assert await pool.sessions() == []
    async with Pool(Demo(), state_dir=cwd / "copy") as copy:
        assert [entry.text for entry in await copy.session("chat").history()] == ["hello"]
