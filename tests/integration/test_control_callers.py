"""The control socket refuses whatever the pool's own agents start, and nobody else."""

import shutil
import signal
import sys

import psutil
import pytest

from tests.support.faults import runs, wrapped
from tests.support.host import hosted
from tests.support.operating import COMMAND, FOR_EVER, Curl
from tests.support.waiting import in_state, until
from worker_pool import Demo, control

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs setsid and subreapers")

CALL = """\
until [ -e go ]; do sleep 0.02; done
curl -qs --noproxy '*' --unix-socket "$1" -X POST http://pool/api/sessions/ann/delete > said
mv said answer
"""
WAYS = {
    "a child": "sh call {socket} &",
    "a daemon": "setsid -f sh call {socket};",
    "a daemon with no variables": "setsid -f env -i PATH=$PATH sh call {socket};",
}


def agent_that_calls(way, cwd, state_dir):
    """Its call waits for the file `go`."""
    (cwd / "call").write_text(CALL)
    start = WAYS[way].format(socket=f"{state_dir}/control.sock > /dev/null 2>&1 < /dev/null")
    return Demo(command=wrapped(f'cd {cwd}; {start} cd - > /dev/null; exec "$@"'))


async def answer_to_the_call(cwd):
    (cwd / "go").touch()
    await until((cwd / "answer").exists)
    return (cwd / "answer").read_text()


@pytest.mark.parametrize("way", WAYS)
async def test_an_agent_is_refused_and_the_operator_is_not(way, make_pool, cwd, state_dir):
    agents = {"plain": Demo(), "calling": agent_that_calls(way, cwd, state_dir)}
    async with make_pool(agents) as pool, control.serve(pool):
        await pool.session("ann").ask("hello")
        await pool.session("bob", agent="calling").wake()
        (state_dir / "template.log").unlink()
        assert '"error": "forbidden"' in await answer_to_the_call(cwd)
        assert (await Curl.of(state_dir).get("/api/sessions/ann"))[0] == 200


async def test_an_agent_of_an_earlier_host_is_refused(make_pool, cwd, state_dir):
    agent = agent_that_calls("a daemon with no variables", cwd, state_dir)
    async with hosted(state_dir, agent) as host:
        await busy(host.session("bob"), state_dir)
        await host.kill()
    async with make_pool() as pool, control.serve(pool):
        assert '"error": "forbidden"' in await answer_to_the_call(cwd)
        await pool.session("bob").suspend(force=True)


async def test_a_daemon_that_outlived_its_worker_and_template_is_refused(make_pool, cwd, state_dir):
    async with hosted(state_dir, agent_that_calls("a daemon", cwd, state_dir)) as host:
        info = await busy(host.session("bob"), state_dir)
        await host.kill()
    worker = psutil.Process(info.worker_pid)
    for process in (worker.parent(), worker, psutil.Process(info.cli_pid)):
        process.send_signal(signal.SIGKILL)
    # A pool ends such a daemon as soon as it opens the folder, unless it has lost the session.
    for file in state_dir.glob("pool.*"):
        file.unlink()
    shutil.rmtree(state_dir / "sessions")
    async with make_pool() as pool, control.serve(pool):
        assert '"error": "forbidden"' in await answer_to_the_call(cwd)


async def test_a_bot_that_an_agent_started_can_use_its_own_pool(make_pool, cwd):
    script = f"""\
export WORKER_POOL_STATE_DIR=inner
{COMMAND} serve 2> log &
until grep -qs 'serving on' log; do sleep 0.02; done
{COMMAND} ask chat hello > said 2>&1
kill $!; wait; mv said answer
"""
    (cwd / "bot").write_text(script)
    async with make_pool(Demo(command=wrapped('sh bot > /dev/null & exec "$@"'))) as pool:
        await pool.session("developer", cwd=cwd).wake()
        assert await answer_to_the_call(cwd) == "echo: hello\n"


async def busy(session, state_dir):
    """A session is `working` before its worker has the prompt, and an idle orphan would exit."""
    await session.submit(FOR_EVER)
    await until(lambda: runs(state_dir, FOR_EVER))
    return await in_state(session, "working")
