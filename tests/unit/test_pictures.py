"""Which files the model sees as pictures, and in what form."""

import io
import subprocess
import sys
import zlib

import pytest
from PIL import Image

from tests.support.pictures import encoded, noise
from worker_pool._delivery import files, pictures

RED = Image.new("RGB", (64, 48), "red")


async def shown(folder, *contents, recent=()):
    """Return what the model gets for each file: bytes, or None for only a path."""
    saved = await files.save(files.check([("a.txt", one) for one in contents]), folder, 1 << 30)
    saved = pictures.add_pictures(saved, recent, folder)
    assert [(folder / one.relative_path).read_bytes() for one in saved] == list(contents)
    return [one.picture_type and (folder / one.picture_path).read_bytes() for one in saved]


def claiming(width, height):
    """Return a small PNG whose header claims this size."""
    png = encoded(RED)
    header = b"IHDR" + width.to_bytes(4) + height.to_bytes(4) + png[24:29]
    return png[:12] + header + zlib.crc32(header).to_bytes(4) + png[33:]


def turned(format):
    (exif := Image.Exif())[pictures.ORIENTATION] = 6
    return encoded(RED, format, exif=exif)


async def test_an_ordinary_picture_is_passed_on_as_it_is(tmp_path):
    contents = [encoded(RED), encoded(RED, "JPEG"), encoded(RED.convert("P"))]
    assert await shown(tmp_path, *contents) == contents


@pytest.mark.parametrize(
    ("make", "format", "size"),
    [
        (lambda: encoded(RED.resize((600, 9000))), "PNG", (133, 2000)),
        (lambda: encoded(RED.resize((4400, 2200)), "JPEG"), "JPEG", (2000, 1000)),
        (lambda: encoded(RED.convert("CMYK"), "JPEG"), "JPEG", (64, 48)),
        (lambda: encoded(RED, "WEBP"), "JPEG", (64, 48)),
        (
            lambda: encoded(RED, "GIF", save_all=True, append_images=[RED.rotate(9)]),
            "PNG",
            (64, 48),
        ),
        (lambda: encoded(RED, save_all=True, append_images=[RED.rotate(9)]), "PNG", (64, 48)),
        (lambda: encoded(RED, "JPEG", icc_profile=bytes(600_000)), "JPEG", (64, 48)),
        (lambda: encoded(RED) + bytes(600_000), "PNG", (64, 48)),
        (lambda: turned("JPEG"), "JPEG", (48, 64)),
        (lambda: turned("PNG"), "PNG", (48, 64)),
    ],
)
async def test_any_other_picture_becomes_a_small_upright_png_or_jpeg(tmp_path, make, format, size):
    (data,) = await shown(tmp_path, make())
    image = Image.open(io.BytesIO(data))
    assert (image.format, image.size, image.mode) == (format, size, "RGB")
    assert image.getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=4)
    assert len(data) < 50_000 and not image.getexif() and getattr(image, "n_frames", 1) == 1


async def test_noise_shrinks_until_it_fits_and_odd_pixels_keep_their_look(tmp_path):
    deep = encoded(Image.new("I;16", (32, 32), 0x8080))
    clear = encoded(Image.new("RGBA", (32, 32)), "WEBP")
    large, *others = await shown(tmp_path, noise(1100, 1100, "PNG", compress_level=0), deep, clear)
    assert len(large) <= pictures.MAX_BYTES
    colours = [Image.open(io.BytesIO(one)).getpixel((0, 0)) for one in others]
    assert colours == [(128, 128, 128), (255, 255, 255)]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
async def test_a_damaged_or_refused_picture_is_only_a_path(tmp_path):
    png, jpeg = encoded(RED), noise(64, 64)
    bad_checksum = png[:-13] + bytes([png[-13] ^ 1]) + png[-12:]
    damaged = [png[:8] + bytes(40), png[:-30], bad_checksum, jpeg[:-500], b"GIF89a", b"text", b""]
    refused = [claiming(9000, 9000), claiming(10**5, 10**5), encoded(RED.resize((2, 9000)))]
    assert not any(await shown(tmp_path, *damaged, *refused))


async def test_recent_pictures_use_up_the_room(tmp_path):
    def earlier(size):
        return files.SavedFile("a", "x/a", "image/png", size, True, "image/png", size)

    png = encoded(RED)
    nearly_full = [earlier(pictures.MAX_RECENT_BYTES - len(png))]
    assert await shown(tmp_path, noise(64, 64), png, png, recent=nearly_full) == [None, png, None]
    many = [earlier(1)] * (pictures.MAX_RECENT_PICTURES - 1)
    assert await shown(tmp_path, png, png, recent=many) == [png, None]


def test_the_library_is_loaded_only_for_a_picture_and_not_on_the_loop(tmp_path):
    code = """
import asyncio, sys, threading, worker_pool

def on_event(event, arguments):
    if event == "import" and arguments[0] == "PIL":
        print("loaded on the loop:", threading.current_thread() is threading.main_thread())

async def main():
    async with worker_pool.Pool(worker_pool.Demo(), state_dir="state") as pool:
        for data in (b"text", b"GIF89a"):
            print((await pool.session("chat").ask(files=[("a.png", data)])).outcome)

sys.addaudithook(on_event)
asyncio.run(main())
"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.splitlines() == ["replied", "loaded on the loop: False", "replied"]
