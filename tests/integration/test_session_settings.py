"""A session's model, instructions and key, and its commands."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.contract import said
from tests.support.operating import Curl, path_of, serving
from worker_pool import Demo, InvalidRequest

SETTINGS = """
[agents.demo]
command = ["sh", "-c", 'echo "$KEY $OTHER $KEY_a$KEY_b" > seen; exec "$0" "$@"', %s]
model = "small"
instructions = "Be brief."
pass_env = ["KEY_*"]
env.KEY = { option = "team", file = "keys/{}.txt" }
env.OTHER = { option = "team", variable = "KEY_{}" }
"""


async def test_a_change_touches_no_other_session(make_pool):
    async with make_pool(Demo(model="small", instructions="Be brief.")) as pool:
        own, other = pool.session("own", instructions=""), pool.session("other")
        await own.configure(model="large")
        assert (await own.ask("{{settings}}")).text == "large: "
        assert (await other.ask("{{settings}}")).text == "small: Be brief."
        await own.close()
        assert (await pool.session("own").ask("{{settings}}")).text == "small: Be brief."


@pytest.mark.parametrize(
    "bad", [{"model": "--yolo"}, {"model": ""}, {"model": 4}, {"instructions": "a\0"}]
)
async def test_a_bad_setting_is_refused(pool, bad):
    for call in (Demo, lambda **bad: pool.session("chat", **bad)):
        with pytest.raises(InvalidRequest, match=next(iter(bad))):
            call(**bad)
    with pytest.raises(InvalidRequest, match=next(iter(bad))):
        await pool.session("chat").configure(**bad)


async def test_under_serve_an_option_chooses_a_key_that_is_never_stored(state_dir, cwd, tmp_path):
    program = ", ".join(f'"{word}"' for word in Demo._kind.program)
    (settings := tmp_path / "pool.toml").write_text(SETTINGS % program)
    (tmp_path / "keys").mkdir()
    (tmp_path / "keys/a.txt").write_bytes(b"\xef\xbb\xbffile-secret\r\n")
    (tmp_path / "outside.txt").write_text("not a key")
    curl, env = Curl.of(state_dir), {"KEY_a": "own-secret", "KEY_b": "other-secret"}

    async def ask(id, options):
        fields = {"prompt": "{{settings}}", "wait": True, "cwd": str(cwd), "options": options}
        return (await curl.post(path_of(id, "turns"), **fields))[1]

    async with serving("--config", settings, "--state-dir", state_dir, env=env):
        assert (await ask("a", {"team": "a"}))["text"] == "small: Be brief."
        await curl.post(path_of("a", "configure"), model="large")
        assert (await ask("a", None))["text"] == "large: Be brief."
        for id, options in enumerate([{"team": "b"}, {"team": "../outside"}, None]):
            assert "the option team" in (await ask(str(id), options))["error"]["message"]
    assert (cwd / "seen").read_text() == "file-secret own-secret \n"
    stored = [path.read_bytes() for path in state_dir.rglob("*") if path.is_file()]
    assert not any(b"-secret" in data for data in stored)


async def test_a_stored_command_runs_only_if_the_next_cli_still_has_it(make_pool, state_dir):
    async with make_pool() as pool:
        chat = pool.session("chat")
        await chat.wake()
        await pool.drain()
        for id in ("kept", "gone"):
            await chat.command("echo", id, turn_id=id)
    with closing(sqlite3.connect(state_dir / "pool.db")) as db, db:
        db.execute("UPDATE turns SET prompt = '/removed' WHERE id = 'gone'")
    async with make_pool() as pool:
        assert said(await pool.session("chat").turn("kept")) == ("replied", "echo: /echo kept")
        assert said(await pool.session("chat").turn("gone")) == ("failed", "rejected")
