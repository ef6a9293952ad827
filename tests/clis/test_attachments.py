"""Nothing that a person attaches ends their conversation, on a provider that refuses what real
ones do."""

import re

import pytest
from PIL import Image

from tests.support.contract import said
from tests.support.pictures import encoded, noise, pictures_in, strict_provider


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
