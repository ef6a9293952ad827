"""The examples, each run as a user runs it. The bot's Telegram is a mock on loopback."""

import asyncio
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.support import operating
from tests.support.bot_api import bot_api
from tests.support.waiting import until

EXAMPLES = Path(__file__).parents[2] / "examples"
CHAT, OTHER_CHAT, STRANGER = 11, -22, 33
PNG = b"\x89PNG\r\n\x1a\n and its pixels"


def environment(**settings):
    """Leave out any proxy, token or agent of the person who runs the tests."""
    return {name: os.environ[name] for name in ("PATH", "STARTED_FOR_TEST")} | settings


@pytest.fixture
async def api():
    async with bot_api() as api:
        yield api


@pytest.fixture
async def start_bot(api, state_dir, cwd):
    bots = []

    def start(**how):
        chats = f"{CHAT}, {OTHER_CHAT}"
        env = environment(TELEGRAM_TOKEN="1:made-up", TELEGRAM_CHATS=chats, TELEGRAM_SERVER=api.url)
        bots.append(
            subprocess.Popen([sys.executable, EXAMPLES / "telegram_bot.py"], env=env, **how)
        )
        return bots[-1]

    yield start
    for bot in bots:
        bot.terminate()
        await exit_code(bot)


async def exit_code(process):
    await until(lambda: process.poll() is not None)
    return process.returncode


def answers(api, id):
    """Return the bot's replies to a message, without its preview and its questions."""
    replies = (one for one in api.posted if one["to"] == id and "reply_markup" not in one)
    return [one["text"] for one in replies if "…" not in one["text"]]


async def answer(api, text, chat=CHAT, **fields):
    id = api.write(chat, text, **fields)
    return (await until(lambda: answers(api, id)))[0]


async def question(api, text):
    """Write to the bot, and return the id of that message and the bot's message with buttons."""
    id = api.write(CHAT, text)
    asked = await until(lambda: [m for m in api.posted if m["to"] == id and "reply_markup" in m])
    return id, asked[0]


async def typing(api, text):
    """Write to the bot, and return the message's id once the bot shows that it is at work."""
    api.calls.clear()
    id = api.write(CHAT, text)
    await until(lambda: ("sendChatAction", {"chat_id": str(CHAT), "action": "typing"}) in api.calls)
    return id


async def test_an_edited_message_rewinds_the_conversation(api, start_bot):
    start_bot()
    await answer(api, "walnut")
    id = api.write(CHAT, "pecan")
    message = api.unconfirmed[-1]["message"]
    await until(lambda: answers(api, id))
    await typing(api, "almond {{slow:60}}")
    for text in ("cashew", "hazel"):
        api.push(edited_message=message | {"text": text})
        await until(lambda: f"echo: {text}" in answers(api, id))  # noqa: B023
    assert await answer(api, "{{recall}}") == "walnut\nhazel"


async def test_the_bot_answers_the_allowed_chats_each_in_its_place(api, start_bot, cwd):
    start_bot()
    api.write(STRANGER, "let me in")
    api.floods = api.conflicts = 1
    assert await answer(api, "a") == "echo: a"
    in_topic = {"message_thread_id": 5, "is_topic_message": True}
    assert await answer(api, "b", OTHER_CHAT) == "echo: b"
    assert await answer(api, "{{recall}}", OTHER_CHAT, **in_topic) == "(nothing)"
    places = [(one["chat"]["id"], one["topic"]) for one in api.posted]
    assert places == [(CHAT, None), (OTHER_CHAT, None), (OTHER_CHAT, "5")]
    assert len(os.listdir(cwd / "chats")) == 3

    emoji = api.write(CHAT, "😀" * 3000)
    await until(lambda: "".join(answers(api, emoji)) == "echo: " + "😀" * 3000)
    assert await answer(api, "{{status:500}}") == "No answer: failed (api)."
    api.floods = 1
    assert await answer(api, "{{status:429}}") == "No answer: limited (rate_limit)."


async def test_the_bots_buttons_answer_approvals_and_questions(api, start_bot, cwd):
    start_bot()
    for label in ("Deny", "Always"):
        api.floods = 2  # The question meets flood control, even if the preview comes first.
        id, asked = await question(api, "tidy {{tool:rm notes}}")
        assert "rm notes" in asked["text"]
        api.press(asked, label)
        assert await until(lambda id=id: answers(api, id)) == ["echo: tidy"]
    (transcript,) = (cwd / "state" / "sessions").rglob("*.jsonl")
    verdicts = transcript.read_text()
    assert verdicts.index("The user answered: Deny") < verdicts.index('"allow"')
    assert await answer(api, "unasked {{tool:rm notes}}") == "echo: unasked"
    api.press(asked, "Allow")
    await until(lambda: any(form.get("text") == "That request is over." for _, form in api.calls))

    id, asked = await question(api, "{{multi:Which?|Red|Green|Blue}}")
    for label in ("Red", "Blue", "Done"):
        api.press(asked, label)
    assert await until(lambda: answers(api, id)) == ["answer: Red, Blue"]
    id, asked = await question(api, "{{question:Which?|Red|Green}}")
    api.write(CHAT, "Mauve", reply_to_message=asked)
    assert await until(lambda: answers(api, id)) == ["answer: Mauve"]


async def test_the_bot_previews_merges_and_obeys_its_own_commands(api, start_bot):
    start_bot()
    id, asked = await question(api, "wait {{tool:ls}}")
    await until(lambda: any("…" in text for text in api.replies_to(id)))
    (preview,) = (one for one in api.posted if "…" in one["text"])
    burst = [api.write(CHAT, text) for text in ("one", "two")]
    api.press(asked, "Allow")
    assert (await until(lambda: answers(api, burst[1])))[0].split() == ["echo:", "one", "two"]
    assert (preview["text"], api.replies_to(burst[0])) == ("echo: wait", [])

    slow = api.write(CHAT, "{{work:60}}")
    await until(lambda: any("running: sleep 60" in text for text in api.replies_to(slow)))
    api.floods = 1  # The preview must be deleted all the same.
    api.write(CHAT, "/stop")
    await until(lambda: api.replies_to(slow) == ["No answer: interrupted (stopped)."])
    api.write(CHAT, "/new@some_other_bot")
    assert "wait" in await answer(api, "{{recall}}")
    api.write(CHAT, "/compact")
    await until(lambda: "shorten" in api.posted[-1]["text"])
    api.write(CHAT, "/new@a_bot")
    assert await answer(api, "{{recall}}") == "(nothing)"


async def test_the_bot_takes_and_sends_photos_and_documents(api, start_bot, cwd):
    bot = start_bot()
    photo = [api.upload(b"small", width=1, height=1), api.upload(PNG, width=9, height=9)]
    assert str(len(PNG)) in await answer(api, None, photo=photo, caption="{{files}}")
    document = api.upload(b"walnut", file_name="notes.txt")
    assert "notes.txt" in await answer(api, None, document=document, caption="{{files}}")
    api.write(CHAT, None, document=document | {"file_id": "too big"})
    await until(lambda: "I can't take that" in api.posted[-1]["text"])

    (cwd / "a.png").write_bytes(PNG)
    (cwd / "b.txt").write_text("hazel")
    family = psutil.Process(bot.pid).children(recursive=True)
    (env,) = (one.environ() for one in family if "WORKER_POOL_GATEWAY" in one.environ())
    assert "TELEGRAM_TOKEN" not in env
    await operating.run("send", "--file", "a.png", "--file", "b.txt", env=env)
    (kind, _, data), sent_document = (one["file"] for one in api.posted[-2:])
    assert (kind, data, sent_document) == ("photo", PNG, ("document", "b.txt", b"hazel"))


async def test_an_outage_of_telegram_loses_and_repeats_nothing(api, start_bot):
    bot = start_bot(stderr=subprocess.PIPE, text=True)
    id = api.write(CHAT, "through {{slow:1}}")
    await until(lambda: api.replies_to(id))
    async with api.outage():
        for _ in range(3):  # The bot's polls fail a second apart, and the turn ends meanwhile.
            assert "Telegram is away" in await asyncio.to_thread(bot.stderr.readline)
    await until(lambda: api.replies_to(id) == ["echo: through"])

    api.faults = {"getFile": [502], "sendMessage": [502, 503], "editMessageText": ["hang up"]}
    document = api.upload(b"walnut", file_name="notes.txt")
    assert "notes.txt" in await answer(api, None, document=document, caption="{{files}}")
    api.faults = {"sendMessage": [502]}
    api.write(CHAT, "/start")
    await until(lambda: "Write to me" in api.posted[-1]["text"])

    api.faults = {"sendMessage": ["hang up"]}  # The bot can't know that this one was posted.
    failed = api.write(CHAT, "{{status:500}}")
    await until(lambda: answers(api, failed))
    assert await answer(api, "next") == "echo: next"
    assert answers(api, failed) == ["No answer: failed (api)."]
    bot.stderr.close()


async def test_the_person_sees_all_that_they_allow_and_may_answer_by_typing(api, start_bot):
    start_bot()
    for length in (300, 9000):
        command = "x" * length + "&&rm"
        id, asked = await question(api, f"go {{{{tool:{command}}}}}")
        shown = [one for one in api.posted if one["to"] == id and "…" not in one["text"]]
        assert command in "".join(one["text"] for one in shown) and shown[-1] is asked
        api.write(CHAT, "Yes")
        await until(lambda id=id: "echo: go" in answers(api, id))

    id, _ = await question(api, "{{question:Which?|Red|Green}}")
    assert await answer(api, "Teal", OTHER_CHAT) == "echo: Teal"
    api.write(CHAT, "Mauve")
    assert await until(lambda: answers(api, id)) == ["answer: Mauve"]


async def test_the_agent_gets_albums_quotes_and_every_kind_of_attachment(api, start_bot):
    def add_photo(size, **fields):
        photo = [api.upload(b"x" * size, width=9, height=9)]
        return api.write(CHAT, None, photo=photo, media_group_id="album", **fields)

    start_bot()
    assert await answer(api, "hi") == "echo: hi"
    album = [add_photo(1, caption="{{files}}"), add_photo(2)]
    between = api.write(OTHER_CHAT, "between")
    await until(lambda: len(api.handed_out) == 3)
    album += [add_photo(3), add_photo(4)]
    await until(lambda: answers(api, between) and not api.unconfirmed)
    assert await answer(api, "done") == "echo: done"
    (reply,) = (text for id in album for text in answers(api, id))
    assert [line.split()[1] for line in reply.splitlines()] == ["1", "2", "3", "4"]

    old = {"message_id": 1, "date": 1, "chat": {"id": CHAT, "type": "private"}}
    quoted = old | {"text": "Ash.\nElm."}
    assert await answer(api, "why?", reply_to_message=quoted) == "echo: > Ash.\n> Elm.\nwhy?"
    part = {"text": "Elm.", "position": 5}
    assert await answer(api, "why?", reply_to_message=quoted, quote=part) == "echo: > Elm.\nwhy?"
    quoted = old | {"document": api.upload(b"oak", file_name="old.txt")}
    assert await answer(api, "{{files}}", reply_to_message=quoted) == "old.txt: 3 bytes"

    assert "[Attached file: " in await answer(api, None, voice=api.upload(b"OggS", duration=1))
    assert "51.5" in await answer(api, None, location={"latitude": 51.5, "longitude": 0})
    link = {"type": "text_link", "offset": 0, "length": 4, "url": "https://x.example/a"}
    assert "https://x.example/a" in await answer(api, "this", entities=[link])


async def test_the_bot_says_when_an_answer_was_cut_off(api, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    example = runpy.run_path(str(EXAMPLES / "telegram_bot.py"))
    reply = SimpleNamespace(error=None, truncated=True, metadata=7)
    async with example["Bot"]("1:made-up", f"{api.url}/bot") as bot:
        await example["Chats"](bot).turn_ended(reply, str(CHAT))
    assert api.replies_to(7) == ["(Cut off at a limit.)"]


async def test_restarting_the_bot_loses_and_repeats_nothing(api, start_bot):
    first = start_bot()
    busy = await typing(api, "busy {{slow:2}}")
    await until(lambda: not api.unconfirmed)
    first.terminate()
    assert await exit_code(first) == 0

    # The bot is killed just as Telegram forgets a message, and that message comes again.
    waiting = [api.write(OTHER_CHAT, text) for text in ("one", "two")]
    repeated, api.floods = api.unconfirmed[0]["message"], 99
    second = start_bot()
    api.on_confirm = lambda _: second.kill()
    await exit_code(second)
    api.push(message=repeated)
    api.on_confirm, api.floods = None, 0

    start_bot()
    await until(lambda: answers(api, waiting[1]))
    assert (await answer(api, "{{recall}}", OTHER_CHAT)).split() == ["one", "two"]
    await until(lambda: api.replies_to(busy) == ["echo: busy"])
    # The two messages may have been merged, and then one reply answers both.
    words = " ".join(text for id in waiting for text in api.replies_to(id)).split()
    assert [word for word in words if word != "echo:"] == ["one", "two"]


async def test_a_button_of_one_run_works_in_the_next(api, start_bot):
    first = start_bot()
    id, asked = await question(api, "{{question:Which?|Red|Green}}")
    await until(lambda: not api.unconfirmed and "…" in "".join(api.replies_to(id)))
    first.terminate()
    assert await exit_code(first) == 0
    api.press(asked, "Green")
    start_bot()
    assert await until(lambda: answers(api, id)) == ["answer: Green"]
    assert [one for one in api.posted if "reply_markup" in one] == [asked]
    cleared = {"chat_id": str(CHAT), "message_id": str(asked["message_id"])}
    assert ("editMessageReplyMarkup", cleared) in api.calls


def run(example, *arguments):
    command = [sys.executable, EXAMPLES / example, *arguments]
    return subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=60)


def test_the_threaded_host_serves_each_thread_and_exits(state_dir, cwd):
    result = run("threaded_host.py", "one", "two", "{{status:429}}")
    assert sorted(result.stdout.splitlines()) == ["user-0: echo: one", "user-1: echo: two"]
    assert (result.returncode, result.stderr) == (0, "user-2: limited (rate_limit)\n")
