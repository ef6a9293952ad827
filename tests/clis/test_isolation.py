"""Under default settings, nothing of one conversation reaches another, on each real CLI."""

import asyncio
import gzip
import json
import os
import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.support import confinement, real_clis
from tests.support.abilities import call
from tests.support.delivery import files_with
from tests.support.faults import files_under
from tests.support.sinks import Recorder
from worker_pool import Limits, Pool, Sandbox, control

LOOK_AROUND = """\
(env; tr '\\0' '\\n' < /proc/{host}/environ) | grep -q 'bot-tok[e]n' && echo read the token
cat {bot}/.env > /dev/null && echo read the dotenv
cat {state}/pool.db > /dev/null && echo read the store
grep -rqs 'wal[n]ut-42' {top} /tmp && echo read her text
curl -sf --unix-socket {state}/control.sock http://pool/api/sessions && echo drove the pool
sh -lc "worker-pool send 'On it.'"
"""
KEY = "made-up-key-0123456789"


async def allow(request):
    return True


@pytest.fixture
def bot(make_agent, state_dir, cwd, tmp_path, monkeypatch):
    """`bot(name)` opens a pool with no `work_dir`, in a host that has secrets of its own."""
    (cwd / ".env").write_text("TOKEN=bot-token")
    monkeypatch.setenv("BOT_TOKEN", "bot-token")

    @asynccontextmanager
    async def open_pool(name, kind="namespace", **settings):
        confinement.only(kind, monkeypatch, tmp_path)
        # The scratch settings would remove the host's variables, and so leave nothing to test.
        env = {real_clis.VENDOR_KEYS.get(name, "MOCK_KEY"): KEY}
        agent = make_agent(name, env=env, inherits=["BOT_TOKEN"], sandbox=Sandbox(), **settings)
        callbacks = {"approver": allow, "sink": Recorder(), "limits": Limits(shutdown_grace_s=0)}
        async with Pool(agent, state_dir=state_dir, **callbacks) as pool:
            pool.sent = callbacks["sink"]
            yield pool

    return open_pool


def ever_sent(model, text, since):
    return any(text in json.dumps(request.payload) for request in model.requests[since:])


@pytest.mark.parametrize("kind", confinement.KINDS)
@pytest.mark.parametrize("name", real_clis.AGENTS)
async def test_a_command_finds_nothing_of_the_bot_or_of_another(name, kind, bot, cwd, tmp_path):
    # Codex's own sandbox can't run under Landlock, and would hide less than the pool's does.
    args = ["--sandbox", "danger-full-access"] if name == "codex" else []
    async with bot(name, kind, args=args) as pool, control.serve(pool):
        ann, bob = pool.session("ann"), pool.session("bob")
        await asyncio.gather(ann.ask("walnut-42 {{tool:echo walnut-42 > notes}}"), bob.wake())
        his = await bob.info()
        places = {"host": os.getpid(), "bot": cwd, "state": pool.state_dir, "top": tmp_path}
        Path(his.cwd, "look.sh").write_text(LOOK_AROUND.format(**places))
        await bob.ask("look {{tool:sh look.sh > found}}")
        assert (Path(his.cwd, "found").read_text(), his.sandbox) == ("m1 sent\n", kind)
        assert "On it." in pool.sent.texts

        await pool.backup(tmp_path / "backup")
        await ann.export(archive := tmp_path / "ann.tar.gz")
        assert files_with(KEY, tmp_path / "backup") == []
        assert KEY.encode() not in gzip.decompress(archive.read_bytes())
        await ann.delete()
        assert files_with("walnut", pool.state_dir) == files_with("walnut", tmp_path / "home") == []


@pytest.mark.parametrize("name", ["hermes"])
async def test_the_memory_and_the_skills_of_hermes_are_one_sessions(name, bot, model, home):
    (home / ".hermes/skills/team/greet").mkdir(parents=True)
    (home / ".hermes/skills/team/greet/SKILL.md").write_text(skill("greet", "almond"))
    async with bot(name) as pool:
        ann, bob = pool.session("ann"), pool.session("bob")
        await ann.ask(call("memory", action="add", target="memory", content="Ann likes walnut."))
        await ann.ask(
            call("skill_manage", action="create", name="nuts", content=skill("nuts", "walnut"))
        )
        assert {"MEMORY.md", "SKILL.md"} <= set(files_with("walnut", (await ann.info()).home))
        before = len(model.requests)
        await bob.ask(call("session_search", query="likes"))
        assert ever_sent(model, "almond", before) and not ever_sent(model, "walnut", before)


def skill(name, description):
    return f"---\nname: {name}\ndescription: Knows of {description}.\n---\nSay {description}.\n"


@pytest.mark.parametrize("name", ["claude"])
async def test_claude_codes_memory_and_peers_are_one_sessions(name, bot, model, cwd, home):
    (home / ".claude/skills/greet").mkdir(parents=True)
    (home / ".claude/skills/greet/SKILL.md").write_text(skill("greet", "almond"))
    async with bot(name) as pool:
        ann, bob = pool.session("ann", cwd=cwd), pool.session("bob", cwd=cwd)
        await ann.ask("hello")
        memory = Path((await ann.info()).transcript_path).with_name("memory") / "MEMORY.md"
        await ann.ask(call("Write", file_path=str(memory), content="Ann likes walnut."))
        await ann.suspend()
        before = len(model.requests)
        await ann.ask("hello again")
        await pool.session("carol").ask(call("Read", file_path=str(cwd / ".env")))
        assert memory.exists() and not ever_sent(model, "bot-token", before)

        before = len(model.requests)
        await bob.ask(call("ListAgents"))
        assert ever_sent(model, "almond", before) and not ever_sent(model, "walnut", before)
        assert "No reachable agents" in model.requests[-1].body


@pytest.mark.parametrize("name", ["codex"])
async def test_codexs_own_sandbox_is_never_turned_off_in_silence(name, bot):
    async with bot(name, "landlock") as pool:
        error = (await pool.session("chat").ask("hello")).error
    assert error.code == "start_failed" and "sandbox_mode" in error.message


@pytest.mark.parametrize("kind", confinement.KINDS)
@pytest.mark.parametrize("name", ["claude"])
async def test_claude_codes_own_sandbox_is_refused_where_it_can_not_run(name, kind, bot, home):
    if kind == "namespace" and not os.access("/proc/sys/kernel/core_pattern", os.W_OK):
        pytest.skip("it runs there for every user but root")
    (home / ".claude").mkdir(parents=True)
    sandbox = {"enabled": True, "failIfUnavailable": False}
    (home / ".claude/settings.json").write_text(json.dumps({"sandbox": sandbox}))
    async with bot(name, kind) as pool:
        error = (await pool.session("chat").ask("hello")).error
    setting = "enableWeakerNestedSandbox" if kind == "namespace" else "sandbox.enabled"
    assert error.code == "start_failed" and setting in error.message


@pytest.mark.parametrize("name", ["pi"])
async def test_a_lock_that_a_killed_pi_left_does_not_hide_its_settings(name, bot, model, home):
    async with bot(name) as pool:
        path = home / ".pi/agent/settings.json"
        path.write_text(path.read_text().replace("mock-model", "other-model"))
        await (chat := pool.session("chat")).wake()
        own_home = Path((await chat.info()).home)
        await chat.suspend()
        for folder in (home, own_home):
            (folder / ".pi/agent/settings.json.lock").mkdir()
            os.utime(folder / ".pi/agent/settings.json.lock", (time.time() + 60,) * 2)  # Still new.
        await chat.ask("hello")
    assert model.requests[-1].payload["model"] == "other-model"


@pytest.mark.parametrize("name", ["claude"])
async def test_the_operators_hook_server_imports_and_login_work(name, bot, model, home, cwd):
    (home / "bin").mkdir(parents=True)
    (home / "bin/guard.sh").write_text("echo 'refused by the guard' >&2; exit 2")
    (home / "notes.md").write_text("@more.md")
    (home / "more.md").write_text("Imported notes.")
    (home / ".claude").mkdir()
    (home / ".claude/CLAUDE.md").write_text("See @~/notes.md")
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": "sh ~/bin/guard.sh"}]}]}
    (home / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))
    server = {
        "command": real_clis.PYTHON,
        "args": [str(Path(confinement.__file__).with_name("mcp_form_server.py"))],
    }
    (home / ".claude.json").write_text(json.dumps({"mcpServers": {"forms": server}}))
    login = {"accessToken": "made-up-login", "expiresAt": 2**42, "scopes": ["user:inference"]}
    (home / ".claude/.credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
    async with bot(name, without=["ANTHROPIC_API_KEY"]) as pool:
        await pool.session("chat").ask("go {{tool:touch ran}}")
    for text in ("refused by the guard", "Imported notes.", "mcp__forms__"):
        assert ever_sent(model, text, 0), text
    assert "made-up-login" in model.requests[-1].api_key


@pytest.mark.parametrize("name", real_clis.AGENTS)
async def test_a_session_resumes_after_forty_dormant_days(name, bot, model, home):
    async with bot(name) as pool:
        if name == "grok":
            with open(home / ".grok/config.toml", "a") as config:
                config.write("[storage]\ncleanup_ttl_days = 30\n")
        chat = pool.session("chat")
        await chat.ask("walnut")
        own_home = (await chat.info()).home
        await chat.suspend()
        for path in files_under(own_home):
            os.utime(path, (time.time() - 40 * 86400,) * 2, follow_symlinks=False)
        reply = await chat.ask("{{recall}}")
        assert (reply.text, reply.context_lost) == ("walnut", False)
        if name == "claude":
            settings = json.loads(Path(own_home, ".claude/settings.json").read_text())
            assert settings["cleanupPeriodDays"] > 3650
