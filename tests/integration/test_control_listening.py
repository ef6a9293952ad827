"""Where the control API listens, who may call it, and how it closes."""

import asyncio
import os
import socket
import stat
import sys
from contextlib import AsyncExitStack

import psutil
import pytest

from tests.support.operating import FOR_EVER, Curl, finished, path_of, run, started
from tests.support.waiting import in_state
from worker_pool import Demo, InvalidRequest, Pool, PoolClosed, PoolError, PoolLocked, control


async def test_the_socket_is_private_whatever_the_umask_and_goes_with_the_block(pool):
    before = os.umask(0)
    try:
        async with control.serve(pool) as listening:
            assert listening.socket_path == pool.state_dir / "control.sock"
            assert stat.S_IMODE(listening.socket_path.stat().st_mode) == 0o600
            assert listening.port is None
    finally:
        assert os.umask(before) == 0
    assert not listening.socket_path.exists()


async def test_a_path_longer_than_a_socket_address_works(state_dir, cwd):
    deep = state_dir / ("long" * 50)
    async with Pool(Demo(), state_dir=deep) as pool, control.serve(pool):
        assert (await run("ask", "chat", "hi", "--state-dir", deep)).out == "echo: hi\n"
        assert os.getcwd() == str(cwd)


async def test_a_stale_socket_is_replaced_but_a_live_one_is_not(pool):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(os.path.relpath(pool.state_dir / "control.sock"))
    async with control.serve(pool):
        with pytest.raises(PoolLocked, match="served already"):
            async with control.serve(pool):
                pass
        assert await Curl.of(pool.state_dir).get("/api/sessions") == (200, {"sessions": []})


async def test_a_pool_that_is_not_open_is_not_served(make_pool):
    with pytest.raises(PoolClosed):
        async with control.serve(make_pool()):
            pass


async def test_tcp_is_on_loopback_and_needs_the_token(pool):
    async with control.serve(pool, port=0, token="secret") as listening:
        curl = Curl(base=f"http://127.0.0.1:{listening.port}")
        for path in ("/api/sessions", "/metrics", "/nowhere"):
            assert (await curl.get(path))[0] == 401
        for given, status in [("secre", 401), ("sécret", 401), ("", 401), ("secret", 200)]:
            assert (await curl.get("/metrics", "-H", f"Authorization: Bearer {given}"))[0] == status
        assert (await Curl.of(pool.state_dir).get("/metrics"))[0] == 200
        ours = psutil.Process().net_connections("tcp")
        assert {one.laddr.ip for one in ours if one.laddr.port == listening.port} == {"127.0.0.1"}


async def test_tcp_settings_that_cannot_work_are_named(pool):
    for settings, cause in [
        ({"port": 0}, "token"),
        ({"port": 0, "token": ""}, "token"),
        ({"port": 0, "token": "t", "host": ""}, "host"),
        ({"port": 70_000, "token": "t"}, "port"),
        ({"token": "t"}, "give a port"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            async with control.serve(pool, **settings):
                pass
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(PoolError, match="in use"):
        async with control.serve(pool, port=taken.getsockname()[1], token="t"):
            pass
    assert not (pool.state_dir / "control.sock").exists()


async def test_closing_tells_those_who_wait_and_leaves_their_turns_running(pool):
    curl, chat = Curl.of(pool.state_dir), pool.session("chat")
    async with AsyncExitStack() as clients:
        async with control.serve(pool):
            events = await clients.enter_async_context(curl.stream("/api/events"))
            waiting = curl.post(path_of("chat", "turns"), prompt=FOR_EVER, wait=True)
            waiting = asyncio.create_task(waiting)
            await in_state(chat, "working")
        assert "StateChanged" in [name async for name, _ in events]
        status, refusal = await waiting
    assert (status, refusal["error"]) == (503, "pool_closed")
    assert (await chat.info()).state == "working"


@pytest.mark.parametrize(
    "code",
    [
        "import worker_pool; worker_pool.Pool",
        "import worker_pool._cli.speaking",
    ],
)
async def test_neither_the_pool_nor_an_agents_commands_load_the_heavy_libraries(code):
    async with started(sys.executable, "-c", f"{code}; import sys; print(*sys.modules)") as python:
        loaded = set((await finished(python)).out.split())
    assert "worker_pool" in loaded
    assert not loaded & {"aiohttp", "prometheus_client", "rich"}
