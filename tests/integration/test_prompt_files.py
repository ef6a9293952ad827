"""Files that come with a prompt: what is stored, what is refused, and what the agent is told."""

import pytest

from tests.support.contract_bot import PNG
from tests.support.gate import Gate
from tests.support.pictures import noise
from worker_pool import InvalidRequest, QueueFull


def stored_files(state_dir):
    return sorted(path.name for path in state_dir.glob("sessions/*/inbox/*/*"))


async def test_only_a_real_image_reaches_the_model_as_an_image(pool, cwd):
    (cwd / "notes.txt").write_text("abc")
    files = [("photo", PNG), ("fake.png", PNG[:50]), cwd / "notes.txt"]
    turn = await pool.session("chat").submit("{{files}}", files=files)
    (cwd / "notes.txt").unlink()
    assert (await turn).text == "photo: 96 bytes, image\nfake.png: 50 bytes\nnotes.txt: 3 bytes"


async def test_a_large_picture_reaches_the_model_and_stays_whole_as_a_file(pool):
    photo = noise(1000, 1000)
    reply = await pool.session("chat").ask("{{files}}", files=[("a.txt", photo)])
    assert reply.text == f"a.txt: {len(photo)} bytes, image"


async def test_a_fresh_conversation_has_room_for_pictures_again(pool):
    chat, album = pool.session("chat"), [("a.jpg", noise(800, 800, seed=n)) for n in range(13)]
    counts = []
    for is_fresh in (False, False, True):
        if is_fresh:
            await chat.close()
        counts.append((await chat.ask("{{files}}", files=album)).text.count(", image"))
    assert counts == [11, 0, 11]


async def test_a_name_from_a_mac_opens_as_a_model_types_it(pool, state_dir):
    await pool.session("chat").ask(files=[("cafe\u0301.txt", b"1")])
    assert stored_files(state_dir) == ["caf\u00e9.txt"]


async def test_a_file_needs_no_prompt_and_goes_with_its_session(pool, state_dir):
    chat = pool.session("chat")
    reply = await chat.ask("", files=[("../../a.txt", b"1"), ("a.txt", b"2")])
    assert reply.text.count("[Attached file: ") == 2
    assert stored_files(state_dir) == ["a.txt", "a.txt"]
    await chat.delete()
    assert stored_files(state_dir) == []


async def test_a_refused_prompt_leaves_neither_a_file_nor_a_session(make_pool, state_dir):
    gate = Gate()
    async with make_pool(approver=gate.approve, max_file_bytes=3, max_queued=1) as pool:
        chat = pool.session("chat")
        for wrong, cause in [("missing.txt", "missing.txt"), (("big", b"1234"), "max_file_bytes")]:
            with pytest.raises(InvalidRequest, match=cause):
                await chat.submit("hi", files=[("small", b"1"), wrong])
        assert await chat.info() is None
        await gate.hold(chat)
        await chat.submit("fills the queue")
        with pytest.raises(QueueFull):
            await chat.submit("hi", files=[("small", b"1")])
        assert stored_files(state_dir) == []


async def test_a_repeat_gives_the_same_turn_although_its_file_is_gone(pool, cwd, state_dir):
    (path := cwd / "upload.txt").write_text("abc")
    chat = pool.session("chat")
    first = await chat.ask("{{files}}", files=[path], turn_id="t")
    path.unlink()
    assert await chat.ask("{{files}}", files=[path], turn_id="t") == first
    assert stored_files(state_dir) == ["upload.txt"]
