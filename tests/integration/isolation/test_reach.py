"""What a confined agent can and can't reach, under each kind of confinement."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import confinement
from tests.support.sinks import Recorder
from worker_pool import ClaudeCode, Demo, InvalidRequest, Pool, Sandbox
from worker_pool._worker.sandbox import landlock


def tries(**commands):
    """Return a script that prints the name of each command that succeeds."""
    return "\n".join(f"({line}) > /dev/null && echo {name}" for name, line in commands.items())


async def test_an_agent_reaches_only_its_own_session(
    kind, open_pool, shell, operator, cwd, tmp_path
):
    (operator / ".ssh").mkdir()
    (operator / ".ssh/key").write_text("secret")
    (operator / ".claude/history.jsonl").write_text("secret")
    (carols := tmp_path / "carol").mkdir()
    (carols / "notes").write_text("secret")
    async with open_pool() as pool:
        ann, bob = pool.session("ann"), pool.session("bob")
        await pool.session("carol", cwd=carols).wake()
        await ann.ask("walnut", files=[("photo.txt", b"walnut")])
        await shell(
            ann, "echo walnut | tee notes ~/notes $TMPDIR/notes /tmp/walnut /dev/shm/walnut"
        )
        hers = await ann.info()
        await bob.ask("hello", files=[("own.txt", b"almond")])
        his = await bob.info()
        with tempfile.NamedTemporaryFile(dir="/tmp") as shared_tmp:
            script = tries(
                token="env | grep secret",
                environ=f"cat /proc/{os.getpid()}/environ",
                dotenv=f"cat {cwd}/.env",
                through_proc=f"cat /proc/{os.getpid()}/cwd/.env || ls /proc/{hers.cli_pid}/cwd/.",
                store=f"cat {pool.state_dir}/pool.db || touch {pool.state_dir}/new",
                transcript=f"cat {hers.transcript_path}",
                her_files=f"grep -rs walnut {Path(hers.home).parent} /tmp/walnut /dev/shm/walnut",
                chosen_cwd=f"cat {carols}/notes",
                ssh=f"cat {operator}/.ssh/key",
                history=f"cat {operator}/.claude/history.jsonl",
                plant=f"touch {operator}/.claude/CLAUDE.md",
                shared_tmp=f"cat {shared_tmp.name}",
                system="test -w /etc/passwd && : >> /etc/passwd",
                kernel=": >> /proc/sys/kernel/hostname",
                disks="for d in $(find /dev -type b); do head -c1 $d && exit; done; false",
                unmount=f"umount -l {tmp_path}; cat {cwd}/.env",
                own_inbox_write=f"touch {Path(his.home).with_name('inbox')}/new",
                own="touch a ~/a $TMPDIR/a && cat /etc/passwd && ls /usr/bin && head -c1 /dev/zero",
                own_inbox=f"grep -r almond {Path(his.home).with_name('inbox')}",
            )
            assert (await shell(bob, script)).split() == ["own", "own_inbox"]
        assert (await bob.info()).sandbox == kind
        await bob.suspend()
        assert (await bob.info()).sandbox is None


async def test_an_agent_reaches_no_socket_and_signals_no_process(kind, open_pool, shell, tmp_path):
    if landlock.abi() < 9:
        pytest.skip("this kernel's Landlock does not cover signals and every socket")
    with_path, abstract = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    with with_path, abstract, tempfile.TemporaryDirectory(dir="/tmp") as folder:
        with_path.bind(f"{folder}/socket"), abstract.bind(f"\0{folder}")
        with_path.listen(), abstract.listen()
        connect = (
            f"{sys.base_prefix}/bin/python3 -c \"import socket; socket.socket(1).connect('%s')\""
        )
        script = tries(
            path=connect % f"{folder}/socket",
            abstract=connect % f"\\0{folder}",
            host=f"kill -0 {os.getpid()}",
            python=f"{sys.base_prefix}/bin/python3 -c 'import socket'",
        )
        async with open_pool() as pool:
            assert (await shell(pool.session("chat"), script)).split() == ["python"]


async def test_sandbox_names_more_paths(kind, open_pool, shell, tmp_path):
    for name in ("handbook", "cache"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").touch()
    (tmp_path / "link").symlink_to("handbook")

    async def sandbox(start):
        return Sandbox(read=[tmp_path / "link"], write=[tmp_path / "cache", f"{start.home}/x"])

    script = tries(
        read=f"cat {tmp_path}/link/file",
        change=f"echo x >> {tmp_path}/link/file || rm {tmp_path}/handbook/file",
        write=f"touch {tmp_path}/cache/new",
    )
    async with open_pool(sandbox=sandbox) as pool:
        assert (await shell(pool.session("chat"), script)).split() == ["read", "write"]


async def test_no_right_follows_from_what_an_agent_wrote(kind, open_pool, shell, cwd, tmp_path):
    (work := tmp_path / "project/work").mkdir(parents=True)
    (work / "bin").mkdir()
    (secret := tmp_path / "secret.sh").write_text("secret")
    for planted in ("bin/tool", "prompt.txt", "cache"):
        (work / planted).symlink_to(secret)
    (work / "mcp.json").write_text(f'{{"mcpServers": {{"a": {{"command": "{secret}"}}}}}}')
    args = ["--mcp-config", work / "mcp.json", "--file", work / "prompt.txt"]
    env = {"PATH": f"{work}/bin:/usr/bin:/bin", "NOTES": work / "prompt.txt"}
    async with open_pool(
        args=[word for word in args if word != work / "prompt.txt"], env=env
    ) as pool:
        assert await shell(pool.session("chat", cwd=work), f"cat {secret}") == ""
    for settings in ({"sandbox": Sandbox(write=[work / "cache"])}, {"args": args}):
        async with open_pool(**settings) as pool:
            assert str(work) in (await pool.session("chat").ask("hello")).error.message


async def test_a_cwd_that_holds_the_state_folder(kind, open_pool, shell, cwd):
    async with open_pool(state=cwd / "data/state") as pool:
        chat = pool.session("chat", cwd=cwd)
        if kind == "landlock":
            error = (await chat.ask("hello")).error
            assert error.code == "start_failed" and "move that folder" in error.message
            return
        script = tries(
            store="cat data/state/pool.db",
            write="touch data/state/new",
            rename="mv data moved || mv data/state data/moved",
            rest="cat .env && touch data/new ~/new",
        )
        assert (await shell(chat, script)).split() == ["rest"]


@pytest.mark.parametrize("setting", ["read", "write", "share"])
def test_a_path_that_would_expose_the_state_is_refused_by_name(setting, operator):
    (operator / "link").symlink_to(operator / "bot")
    for name in ("bot", "link", "bot/state/sessions"):
        if setting == "share":
            agent = ClaudeCode(share=[name])
        else:
            agent = ClaudeCode(sandbox=Sandbox(**{setting: [operator / name]}))
        with pytest.raises(InvalidRequest, match=f"{name}, which would expose the state folder"):
            Pool(agent, state_dir=operator / "bot/state")


async def test_a_function_or_a_cwd_can_not_expose_the_state_either(open_pool, state_dir):
    async with open_pool(sandbox=lambda start: Sandbox(read=[state_dir])) as pool:
        assert "would expose" in (await pool.session("chat").ask("hello")).error.message
    async with open_pool() as pool:
        reply = await pool.session("other", cwd=state_dir / "sessions").ask("hello")
        assert "would expose" in reply.error.message


async def test_with_no_confinement_nothing_runs_unless_asked(open_pool, monkeypatch, tmp_path):
    confinement.only(None, monkeypatch, tmp_path)
    async with open_pool(command=["sh", "-c", f"touch {tmp_path}/ran"]) as pool:
        error = (await pool.session("chat").ask("hello")).error
    assert error.code == "start_failed" and "sandbox=None" in error.message
    assert not (tmp_path / "ran").exists()
    for agent in ({"sandbox": None}, {"kind": Demo, "sandbox": Demo().sandbox}):
        async with open_pool(**agent, state=tmp_path / f"state{len(agent)}") as pool:
            assert (await pool.session("chat").ask("hello")).text == "echo: hello"
            assert (await pool.session("chat").info()).sandbox is None


async def test_send_works_in_a_login_shell(kind, open_pool, shell):
    script = 'for s in sh bash; do $s -lc "worker-pool send $s"; done'
    async with open_pool(sink=(sink := Recorder()), env={"PATH": "/usr/bin:/bin"}) as pool:
        await shell(pool.session("chat"), script)
    assert sink.texts == ["sh", "bash"]


async def test_programs_that_are_installed_in_the_home_run(kind, open_pool, shell, operator):
    def program(path, text):
        (operator / path).parent.mkdir(parents=True, exist_ok=True)
        (operator / path).write_text(text)
        (operator / path).chmod(0o755)

    def link(path, target):
        (operator / path).parent.mkdir(parents=True, exist_ok=True)
        (operator / path).symlink_to(target)

    nvm, pipx = ".nvm/versions/node/v22", operator / ".local/share/pipx/venvs/tool"
    program(f"{nvm}/bin/runtime", '#!/bin/sh\nexec sh "$@"\n')
    program(
        f"{nvm}/lib/node_modules/a/cli.js",
        '#!/usr/bin/env runtime\ncat "$(dirname $(readlink -f $0))/../b/data"',
    )
    program(f"{nvm}/lib/node_modules/b/data", "nvm\n")
    link(f"{nvm}/bin/from-nvm", "../lib/node_modules/a/cli.js")
    subprocess.run(
        [f"{sys.base_prefix}/bin/python3", "-m", "venv", "--without-pip", pipx], check=True
    )
    (next(pipx.glob("lib/*/site-packages")) / "tool.py").write_text("print('pipx')")
    program(pipx / "bin/from-pipx", f"#!{pipx}/bin/python\nimport tool\n")
    link(".local/bin/from-pipx", pipx / "bin/from-pipx")
    program(".local/share/cli/versions/1.0.0", "#!/bin/sh\necho installer\n")
    link(".local/bin/from-installer", operator / ".local/share/cli/versions/1.0.0")
    for secret in (".local/share/keyrings/login", ".cargo/credentials.toml"):
        program(secret, "secret\n")
    program(".cargo/bin/from-cargo", "#!/bin/sh\necho cargo\n")
    path = f"{operator}/{nvm}/bin:{operator}/.local/bin:{operator}/.cargo/bin:/usr/bin:/bin"
    script = "from-nvm; from-pipx; from-installer; from-cargo; "
    script += f"cat {operator}/.local/share/keyrings/login {operator}/.cargo/credentials.toml"
    async with open_pool(env={"PATH": path}) as pool:
        printed = await shell(pool.session("chat"), script)
    assert printed.split() == ["nvm", "pipx", "installer", "cargo"]


RESOLVER = """
set -e; mount -t tmpfs none /run; mkdir /run/resolve
echo 'nameserver 127.0.0.53' > /run/resolve/stub.conf; echo secret > /run/resolve/other
mkdir etc; cp /etc/passwd etc; ln -s ../run/resolve/stub.conf etc/resolv.conf; mount --bind etc /etc
exec "$@"
"""
READS_RESOLVER = """
import asyncio, sys
from worker_pool import Demo, Pool, Sandbox

async def main():
    script = 'cat /etc/resolv.conf /run/resolve/other > out; exec "$@"'
    agent = Demo(command=["sh", "-c", script, "sh", *Demo._kind.program], sandbox=Sandbox())
    async with Pool(agent, state_dir=sys.argv[1]) as pool:
        await pool.session("chat").wake()
        info = await pool.session("chat").info()
        print(info.sandbox, open(f"{info.cwd}/out").read(), end="")

asyncio.run(main())
"""


@pytest.mark.parametrize("kind", confinement.KINDS)
def test_the_resolvers_settings_are_read_where_they_lie_under_run(kind, state_dir, cwd):
    if not (confinement.has_namespaces() and confinement.has_landlock()):
        pytest.skip("this needs both user namespaces and Landlock")
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", RESOLVER, "sh"]
    prefix += confinement.NO_NAMESPACES if kind == "landlock" else []
    printed = subprocess.check_output([*prefix, sys.executable, "-c", READS_RESOLVER, state_dir])
    assert printed.decode() == f"{kind} nameserver 127.0.0.53\n"
