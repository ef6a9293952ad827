"""Nothing that a person attaches ends their conversation, on a provider that refuses what real
ones do."""

import re

import pytest
from PIL import Image

from tests.support import real_clis
from tests.support.contract import said
from tests.support.contract_bot import PNG, PNG_BASE64
from tests.support.mock_model.script import Answer
from tests.support.pictures import encoded, noise, pictures_in, strict_provider
from tests.support.sinks import Recorder


def pictures_seen(model):
    return pictures_in(model.requests[-1].body.encode())


async def test_pi_sees_a_huge_photo_and_a_long_screenshot(make_agent, make_pool, model):
    model.refusal = strict_provider
    photo, screenshot = noise(2400, 2100, quality=95), encoded(Image.new("RGB", (600, 9000)))
    assert len(photo) > 5_900_000
    files = [("photo.jpg", photo), ("long.png", screenshot), ("torn.jpg", photo[:100_000])]
    async with make_pool(make_agent("pi")) as pool:
        chat = pool.session("chat")
        assert (await chat.ask("look", files=files)).outcome == "replied"
        assert said(await chat.ask("and now")) == ("replied", "echo: and now")
    assert len(pictures_seen(model)) == 2
    paths = re.findall(r"Attached file: (.+?)]", model.requests[-1].prompts[0])
    for path, (_, data) in zip(paths, files, strict=True):
        with open(path, "rb") as original:
            assert original.read() == data


@pytest.mark.parametrize("name", ["codex", "pi"])
async def test_three_albums_fit_through_a_gateway(name, make_agent, make_pool, model):
    model.refusal = strict_provider
    photo = noise(740, 740)
    assert 320_000 < len(photo) < 340_000
    async with make_pool(make_agent(name)) as pool:
        chat = pool.session("chat")
        for album in range(3):
            files = [(f"{album}-{number}.jpg", photo) for number in range(10)]
            assert (await chat.ask("look {{say:nice}}", files=files)).text == "nice"
        assert said(await chat.ask("and now")) == ("replied", "echo: and now")
    assert len(pictures_seen(model)) >= 10 and "2-9.jpg" in model.requests[-1].body


@pytest.mark.parametrize("name", real_clis.AGENTS)
async def test_a_refused_picture_costs_at_most_its_own_turn(name, make_agent, make_pool, model):
    # Hermes tries again without its pictures after a 400, but not after a 413.
    refusal = Answer(status=413, error="Request Entity Too Large")
    if name != "hermes":
        refusal = Answer(status=400, error="Unsupported content")
    model.refusal = lambda body: refusal if PNG_BASE64[:10].encode() in body else None
    async with make_pool(make_agent(name), sink=(sink := Recorder())) as pool:
        chat = pool.session("chat")
        await chat.ask("walrus")
        await chat.ask("look", files=[("cat.png", PNG)])
        reply = await chat.ask("and now {{say:fine}}")
        assert (*said(reply), reply.context_lost) == ("replied", "fine", False)
        await chat.close()
    assert sink.texts == ["echo: walrus", "fine"]
    assert "walrus" in model.requests[-1].body
