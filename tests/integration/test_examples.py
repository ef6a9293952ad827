"""The examples, each run as a user runs it. The bot's Telegram is a mock on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.bot_api import bot_api
from tests.support.waiting import until

EXAMPLES = Path(__file__).parents[2] / "examples"
CHAT, OTHER_CHAT, STRANGER = 11, -22, 33


def environment(**settings):
    """With no proxy, token or agent of the person who runs the tests."""
    return {name: os.environ[name] for name in ("PATH", "STARTED_FOR_TEST")} | settings


@pytest.fixture
async def api():
    async with bot_api() as api:
        yield api


@pytest.fixture
async def start_bot(api, state_dir, cwd):
    bots = []

    def start():
        chats = f"{CHAT}, {OTHER_CHAT}"
        env = environment(TELEGRAM_TOKEN="1:made-up", TELEGRAM_CHATS=chats, TELEGRAM_SERVER=api.url)
        bots.append(subprocess.Popen([sys.executable, EXAMPLES / "telegram_bot.py"], env=env))
        return bots[-1]

    yield start
    for bot in bots:
        bot.terminate()
        await exit_code(bot)


async def exit_code(process):
    await until(lambda: process.poll() is not None)
    return process.returncode


async def answer(api, text, chat=CHAT):
    id = api.write(chat, text)
    return (await until(lambda: api.replies_to(id)))[0]


async def typing(api, text):
    """Gives the message's id, once the bot shows that it is at work."""
    api.calls.clear()
    id = api.write(CHAT, text)
    await until(lambda: ("sendChatAction", {"chat_id": str(CHAT), "action": "typing"}) in api.calls)
    return id


async def test_the_bot_answers_each_message_of_the_allowed_chats(api, start_bot, cwd):
    start_bot()
    api.write(STRANGER, "let me in")
    api.floods = 1
    asked = {api.write(chat, text): text for chat in (CHAT, OTHER_CHAT) for text in "ab"}
    await until(lambda: len(api.posted) == 4)
    assert {id: api.replies_to(id) for id in asked} == {i: [f"echo: {t}"] for i, t in asked.items()}
    assert [m["text"] for m in api.posted if m["chat"]["id"] == CHAT] == ["echo: a", "echo: b"]
    assert sorted(os.listdir(cwd / "chats")) == [str(OTHER_CHAT), str(CHAT)]

    emoji = api.write(CHAT, "😀" * 3000)
    assert await answer(api, "{{status:500}}") == "No answer: failed (api)."
    assert "".join(api.replies_to(emoji)) == "echo: " + "😀" * 3000
    api.floods = 1
    assert await answer(api, "{{status:429}}") == "No answer: limited (rate_limit)."


async def test_the_bots_buttons_and_commands_steer_the_agent(api, start_bot, cwd):
    start_bot()
    for label in ("Deny", "Allow"):
        assert "rm notes" in await answer(api, "tidy {{tool:rm notes}}")
        question = api.posted[-1]
        api.press(question, label)
        await until(lambda: api.posted[-1]["text"] == "echo: tidy")
    (transcript,) = (cwd / "state").rglob("*.jsonl")
    assert 0 < transcript.read_text().index('"deny"') < transcript.read_text().index('"allow"')
    api.press(question, "Allow")
    await until(lambda: any(form.get("text") == "That request is over." for _, form in api.calls))

    slow = await typing(api, "{{slow:60}}")
    api.write(CHAT, "/stop")
    assert await until(lambda: api.replies_to(slow)) == ["No answer: interrupted (stopped)."]
    assert "tidy" in await answer(api, "{{recall}}")
    api.write(CHAT, "/new@a_bot")
    assert await answer(api, "{{recall}}") == "(nothing)"


async def test_restarting_the_bot_loses_and_repeats_nothing(api, start_bot):
    first = start_bot()
    busy = await typing(api, "busy {{slow:2}}")
    await until(lambda: not api.unconfirmed)
    first.terminate()
    assert await exit_code(first) == 0

    # Killed at the worst moment, as Telegram forgets the message: and then it comes again.
    waiting = [api.write(OTHER_CHAT, text) for text in ("one", "two")]
    repeated, api.floods = api.unconfirmed[0]["message"], 99
    second = start_bot()
    api.on_confirm = lambda _: second.kill()
    await exit_code(second)
    api.push(message=repeated)
    api.on_confirm, api.floods = None, 0

    start_bot()
    assert await answer(api, "{{recall}}", OTHER_CHAT) == "one\ntwo"
    assert await until(lambda: api.replies_to(busy)) == ["echo: busy"]
    assert [api.replies_to(id) for id in waiting] == [["echo: one"], ["echo: two"]]


def run(example, *arguments):
    command = [sys.executable, EXAMPLES / example, *arguments]
    return subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=60)


def test_the_threaded_host_serves_each_thread_and_exits(state_dir, cwd):
    result = run("threaded_host.py", "one", "two", "{{status:429}}")
    assert sorted(result.stdout.splitlines()) == ["user-0: echo: one", "user-1: echo: two"]
    assert (result.returncode, result.stderr) == (0, "user-2: limited (rate_limit)\n")
