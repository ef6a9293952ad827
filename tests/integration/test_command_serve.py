"""`worker-pool serve`: its settings and its signals."""

import signal

import psutil

from tests.support.delivery import failing
from tests.support.operating import FOR_EVER, Curl, command, finished, path_of, run, serving
from tests.support.processes import frozen, is_alive
from tests.support.sinks import Recorder
from tests.support.waiting import speaking, until
from worker_pool import Demo, RetryLater


async def working(curl, id):
    async def reached():
        _, info = await curl.get(path_of(id))
        return info if info.get("state") == "working" else None

    return await until(reached)


async def test_sigterm_detaches_and_the_next_serve_has_the_reply(state_dir, cwd):
    curl, here = Curl.of(state_dir), ("--state-dir", state_dir)
    ask = ("ask", "chat", "keep me", "--turn-id", "t", *here)
    async with serving(*here) as first:
        await curl.post(path_of("chat", "wake"))
        with frozen((await curl.get(path_of("chat")))[1]["cli_pid"]):
            async with command(*ask) as asking:
                info = await working(curl, "chat")
                first.terminate()
                assert await first.wait() == 0
                assert (await finished(asking)).status == 1
            assert is_alive(info["worker_pid"])
    async with serving(*here):
        assert (await run(*ask)).out == "echo: keep me\n"


async def test_the_next_serve_attaches_to_a_running_turn_and_can_stream_and_cancel_it(
    state_dir, cwd
):
    curl, turn, seen = Curl.of(state_dir), path_of("chat", "turns", "t"), []
    for is_next in False, True:
        async with serving("--state-dir", state_dir) as process:
            await curl.post(path_of("chat", "turns"), prompt="{{work:600}}", turn_id="t")
            async with curl.stream(f"{turn}/stream") as events:
                text = await anext(one["text"] async for _, one in events if one["kind"] == "text")
            seen.append((text[:1], (await working(curl, "chat"))["cli_pid"]))
            if is_next:
                await curl.post(f"{turn}/cancel")
                assert (await curl.get(turn))[1]["error"]["code"] == "stopped"
            process.terminate()
            assert await process.wait() == 0
    assert seen[0] == seen[1]


async def test_ctrl_c_interrupts_and_leaves_no_process(state_dir, cwd):
    curl, here = Curl.of(state_dir), ("--state-dir", state_dir)
    async with serving(*here, "--limit", "shutdown_grace_s=600") as first:
        await curl.post(path_of("chat", "turns"), prompt=FOR_EVER, turn_id="running")
        await curl.post(path_of("chat", "turns"), prompt="later", turn_id="queued")
        info = await working(curl, "chat")
        first.send_signal(signal.SIGINT)
        ran = await finished(first)
        assert (ran.status, "Traceback" in ran.err) == (0, False)
        assert not is_alive(info["worker_pid"]) and not is_alive(info["cli_pid"])
    async with serving(*here):
        _, running = await curl.get(path_of("chat", "turns", "running"))
        _, queued = await curl.get(path_of("chat", "turns", "queued") + "?wait=true")
    assert (running["outcome"], running["error"]["code"]) == ("interrupted", "shutdown")
    assert queued["text"] == "echo: later"


async def test_a_killed_serve_is_offline_and_its_socket_no_obstacle(state_dir, cwd):
    here = ("--state-dir", state_dir)
    async with serving(*here):
        second = await run("serve", *here)
        assert (second.status, second.err.count("\n")) == (1, 1)
        assert "another pool has" in second.err
    assert (state_dir / "control.sock").exists()
    [result] = (await run("suspend", "all", "--json", *here)).json["results"]
    assert result["outcome"] == "supervisor_offline"
    async with serving(*here):
        assert (await run("list", *here)).out == "No sessions.\n"


async def test_the_file_gives_agents_limits_and_tcp_whose_token_no_agent_sees(state_dir, cwd):
    config = state_dir.with_name("pool.toml")
    config.write_text(
        'state_dir = "state"\nport = 0\n[limits]\nmax_prompt_chars = 5\n'
        '[agents.echo]\nkind = "demo"\nenv = { ADDED = "yes", REMOVED = false }\n'
    )
    env = {"WORKER_POOL_TOKEN": "secret", "REMOVED": "no"}
    async with serving("--config", config, env=env) as process:
        port = process.ready_line.split()[-1]
        curl = Curl("-H", "Authorization: Bearer secret", base=f"http://127.0.0.1:{port}")
        assert (await curl.post(path_of("chat", "turns"), prompt="too long"))[0] == 413
        await curl.post(path_of("chat", "wake"))
        _, info = await Curl.of(state_dir).get(path_of("chat"))
        seen = psutil.Process(info["cli_pid"]).environ()
    assert (info["agent"], seen["ADDED"]) == ("echo", "yes")
    assert not seen.keys() & env.keys()


async def test_settings_that_cannot_work_end_in_one_line(state_dir, cwd):
    (cwd / "pool.toml").write_text("[limits]\nmax_lives = 3\n")
    for words, cause in [
        (("--config", "pool.toml"), "unknown key limits.max_lives"),
        (("--limit", "max_live=0"), "max_live must be"),
        (("--port", 0), "WORKER_POOL_TOKEN"),
    ]:
        ran = await run("serve", "--state-dir", state_dir, *words)
        assert (ran.status, ran.err.count("\n"), cause in ran.err) == (1, 1, True), ran.err
    assert not state_dir.exists()


async def test_on_term_drain_finishes_the_turn_and_keeps_the_next_prompt(state_dir, cwd):
    curl, here = Curl.of(state_dir), ("--state-dir", state_dir)
    async with serving(*here, "--on-term", "drain", "--work-dir", "folders") as first:
        await curl.post(path_of("chat", "wake"))
        _, info = await curl.get(path_of("chat"))
        assert info["cwd"].startswith(str(cwd / "folders"))
        with frozen(info["cli_pid"]):
            await curl.post(path_of("chat", "turns"), prompt="first", turn_id="running")
            await working(curl, "chat")
            first.terminate()
            while b"draining" not in await first.stderr.readline():
                assert first.returncode is None
            await curl.post(path_of("chat", "turns"), prompt="second", turn_id="queued")
        assert await first.wait() == 0
        assert not is_alive(info["worker_pid"])
    async with serving(*here):
        _, queued = await curl.get(path_of("chat", "turns", "queued") + "?wait=true")
        _, running = await curl.get(path_of("chat", "turns", "running"))
        assert (running["text"], queued["text"]) == ("echo: first", "echo: second")
        assert (await curl.get(path_of("chat")))[1]["generation"] == 2
        assert (await run("drain", *here)).out.startswith("Drained")


async def test_what_a_bot_left_waits_through_a_serve_for_that_bot(make_pool, state_dir):
    agents, here = {"mine": Demo()}, ("--state-dir", state_dir)
    flooded = failing("echo", error=RetryLater(600))
    async with make_pool(agents, sink=flooded) as pool:
        await pool.session("chat").ask("one")
        await until(lambda: flooded.offered)
        await speaking(await pool.session("chat").submit("cut off {{slow:20}}"))
        await pool.session("chat").submit("two")
    async with serving("--agent", "demo", *here):
        why = (await run("why", "chat", *here)).out
        assert "1 message waits for a sink" in why and "has the agent 'mine'" in why
    async with make_pool(agents, sink=(sink := Recorder())):
        await until(lambda: len(sink.texts) == 2)
    assert sink.texts == ["echo: one", "echo: two"]
