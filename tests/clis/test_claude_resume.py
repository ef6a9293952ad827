"""On the real Claude Code, a resume has today's settings and never loses context in silence."""

import json
import shutil
import subprocess

import pytest

from tests.support import claude_code
from tests.support.abilities import call
from tests.support.contract import mocked_agent, said
from tests.support.delivery import files_with
from tests.support.waiting import in_state
from worker_pool import Deny, Pool

open_claude = claude_code.open_claude

PIRATE = {"pirate": {"description": "A pirate.", "prompt": "Talk as a PIRATE.", "tools": ["Read"]}}


async def test_a_changed_prompt_model_and_permission_mode_apply(open_claude):
    old = ["--append-system-prompt", "OLD RULES", "--model", "haiku"]
    async with open_claude(*old, "--permission-mode", "acceptEdits") as claude:
        (claude.cwd / "CLAUDE.md").write_text("OLD NOTES")
        await claude.chat.ask("{{tool:touch first}}")
        assert ("haiku" in claude.payload["model"], claude.asked) == (True, [])
        await claude.suspend()

        claude.args[:] = ["--append-system-prompt", "NEW RULES"]
        (claude.cwd / "CLAUDE.md").write_text("NEW NOTES")
        assert not (await claude.chat.ask("{{tool:touch second}}")).context_lost
        system = json.dumps(claude.payload["system"])
        assert "NEW RULES" in system and "OLD RULES" not in system
        assert "NEW NOTES" in json.dumps(claude.payload)
        assert "haiku" not in claude.payload["model"]
        assert [request.summary for request in claude.asked] == ["Bash: touch second"]


async def test_an_agent_that_is_no_longer_chosen_is_not_resumed(open_claude):
    async with open_claude("--agents", json.dumps(PIRATE), "--agent", "pirate") as claude:
        await claude.chat.ask("one")
        assert "PIRATE" in json.dumps(claude.payload["system"])
        await claude.suspend()
        del claude.args[2:]
        assert said(await claude.chat.ask("{{recall}}")) == ("replied", "one")
        assert "PIRATE" not in json.dumps(claude.payload["system"])


async def test_the_mode_after_an_approved_plan_lasts_until_the_settings_change(open_claude):
    async def edits_freely(name):
        await claude.chat.ask(call("Write", file_path=str(claude.cwd / name), content="text"))
        return (claude.cwd / name).exists()

    async with open_claude(settings={"permissions": {"defaultMode": "acceptEdits"}}) as claude:
        settings = (claude.home / ".claude/settings.json").read_bytes()
        await claude.chat.ask(call("EnterPlanMode"))
        await claude.suspend()
        claude.verdicts[:] = [False]
        assert not await edits_freely("while planning")

        claude.verdicts[:] = [Deny("plan for cats too"), True]
        await claude.chat.ask(call("ExitPlanMode"))
        assert "plan for cats too" in await claude.context()
        await claude.chat.ask("again " + call("ExitPlanMode"))
        claude.verdicts[:] = [False]
        before_the_suspend = await edits_freely("approved")
        await claude.suspend()
        claude.verdicts[:] = [False]
        assert await edits_freely("resumed") == before_the_suspend is True
        assert (claude.home / ".claude/settings.json").read_bytes() == settings
        assert not (claude.cwd / ".claude").exists()

        await claude.suspend()
        claude.write_settings({})
        claude.verdicts[:] = [False]
        assert not await edits_freely("tightened")


async def test_a_session_that_starts_in_plan_mode_does_not_go_back_to_it(open_claude):
    async with open_claude("--permission-mode", "plan") as claude:
        await claude.chat.ask("make a plan")
        plan = next(word for word in json.dumps(claude.payload).split() if "/plans/" in word)
        await claude.chat.ask(call("Write", file_path=plan, content="Feed the zebra42."))
        await claude.chat.ask(call("ExitPlanMode"))
        assert claude.asked[-1].input["plan"] == "Feed the zebra42."
        await claude.suspend()
        await claude.chat.ask("go on")
        rows = map(json.loads, (await claude.transcript()).splitlines())
        modes = [row["permissionMode"] for row in rows if row.get("promptSource") == "sdk"]
        assert modes == ["plan", "plan", "plan", "default"]
        await claude.chat.delete()
        assert files_with("zebra42", claude.cwd.parent) == []


async def test_a_folder_that_moved_behind_its_link_keeps_the_context(open_claude, tmp_path):
    async with open_claude() as claude:
        (link := tmp_path / "link").symlink_to(claude.cwd)
        chat = claude.pool.session("linked", cwd=link)
        await chat.ask("remember me")
        await chat.suspend()
        link.unlink()
        link.symlink_to(claude.cwd.rename(tmp_path / "renamed"))
        assert not (await chat.ask("{{tool:touch here}}")).context_lost
        assert claude.model.requests[-1].prompts[0] == "remember me"
        assert (tmp_path / "renamed/here").exists()


async def test_without_a_transcript_the_loss_of_context_is_reported(open_claude, caplog):
    async with open_claude("--no-session-persistence") as claude:
        assert said(await claude.chat.ask("forget me")) == ("replied", "echo: forget me")
        await claude.suspend()
        reply = await claude.chat.ask("{{recall}}")
        assert (reply.text, reply.context_lost) == ("forget me", True)  # The pool has told it.
        assert "earlier turns are missing" in caplog.text


def make_repository(folder):
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for command in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "first"]):
        subprocess.run([*git, *command], check=True, env={"PATH": "/usr/bin:/bin"})


async def test_a_resume_goes_on_in_the_same_unnamed_worktree(open_claude):
    async with open_claude("--worktree") as claude:
        make_repository(claude.cwd)
        await claude.chat.ask("{{tool:touch first}}")
        await claude.suspend()
        assert not (await claude.chat.ask("{{tool:touch second}}")).context_lost
        (worktree,) = (claude.cwd / ".claude/worktrees").iterdir()
        assert (worktree / "first").exists() and (worktree / "second").exists()


async def test_a_transcript_that_moves_to_a_worktree_is_followed(open_claude, caplog):
    async with open_claude() as claude:
        make_repository(claude.cwd)
        await claude.chat.ask("one")
        before = (await claude.chat.info()).transcript_path
        await claude.chat.ask(call("EnterWorktree", name="side"))
        assert (await claude.chat.ask("two {{cutoff}}")).text == "first half, echo: two"
        assert (await claude.chat.info()).transcript_path != before
        await claude.suspend()
        reply = await claude.chat.ask("{{recall}}")
        assert (reply.text.splitlines()[0], reply.context_lost) == ("one", False)
        assert "missing from the transcript" not in caplog.text
        await claude.chat.delete()
        assert list(claude.cwd.parent.rglob(".claude/projects/*/*.jsonl")) == []


async def test_after_a_401_the_next_prompt_reads_the_new_login(open_claude):
    def log_in(token):
        login = {"accessToken": token, "expiresAt": 4e12, "scopes": ["user:inference"]}
        (claude.home / ".claude/.credentials.json").write_text(json.dumps({"claudeAiOauth": login}))

    async with open_claude() as claude:
        # With a login, Claude Code may also call its account service. The mock refuses that call.
        claude.env |= {"ANTHROPIC_API_KEY": None, "HTTPS_PROXY": claude.model.url}
        claude.env["NO_PROXY"] = "127.0.0.1"
        log_in("old-token")
        assert said(await claude.chat.ask("{{status:401}}")) == ("failed", "auth")
        await in_state(claude.chat, "dormant")
        log_in("new-token")
        assert (await claude.chat.ask("again")).outcome == "replied"
        assert claude.model.requests[-1].api_key == "new-token"


@pytest.mark.parametrize("flag", ["-c", "--resume=other", "--session-id", "--from-pr"])
async def test_a_flag_that_picks_another_conversation_is_refused(open_claude, flag):
    async with open_claude(flag) as claude:
        reply = await claude.chat.ask("hello")
        assert said(reply) == ("failed", "start_failed")
        assert f"remove {flag.partition('=')[0]} from args" in reply.error.message


async def test_a_prompt_that_ran_after_the_store_was_copied_gets_that_answer(tmp_path):
    store = tmp_path / "state/pool.db"
    with mocked_agent("claude", tmp_path) as (agent, model):
        async with (pool := Pool(agent, state_dir=store.parent)):
            await (chat := pool.session("chat", cwd=tmp_path / "work")).ask("one")
            await pool.drain()
            await chat.submit("two", turn_id="t")
        shutil.copy(store, tmp_path / "copy")
        async with pool:
            await pool.session("chat").turn("t")
        shutil.copy(tmp_path / "copy", store)
        requests = len(model.requests)
        async with pool:
            assert said(await pool.session("chat").turn("t")) == ("replied", "echo: two")
            assert len(model.requests) == requests
            assert (await pool.session("chat").ask("{{recall}}")).text == "one\ntwo"
