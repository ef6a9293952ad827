"""Decides which of a prompt's files the model sees as pictures, and makes those fit.

A CLI sends every earlier picture again with each request. So one picture that a provider refuses,
or too many together, would fail every later prompt. The bounds here are below those that the
large providers and common gateways state. Any other file reaches the agent only as a path.
"""

import io
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from worker_pool._delivery.files import SavedFile
from worker_pool._records import replace
from worker_pool._system.files import DurableFile, sync_folder

if TYPE_CHECKING:
    from PIL.Image import Image

log = logging.getLogger("worker_pool")

MAX_DECODED_PIXELS = 64_000_000
MAX_SIDE = 2000
MIN_SIDE = 16
"""A strip that would have to shrink below this shows nothing, and some providers refuse it."""
MAX_BYTES = 500_000
RECENT_TURNS = 200
MAX_RECENT_PICTURES = 40
MAX_RECENT_BYTES = 4_500_000
"""In base64, this leaves 4 MB of a 10 MiB request for the text."""
FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
TAKEN_EVERYWHERE = {"PNG": ("RGB", "RGBA", "L", "P"), "JPEG": ("RGB", "L")}
ORIENTATION = 0x0112


def add_pictures(
    files: Sequence[SavedFile], recent: Sequence[SavedFile], inbox: Path
) -> list[SavedFile]:
    """Return the files, with a picture for each that can have one beside the recent files'."""
    sizes, result = [file.picture_size for file in recent if file.picture_type], []
    for file in files:
        room = MAX_RECENT_BYTES - sum(sizes)
        if file.is_image and len(sizes) < MAX_RECENT_PICTURES and room > 0:
            try:
                file = _with_picture(file, inbox, room)
            except Exception as error:  # A damaged file can make a decoder raise almost anything.
                log.warning("a picture goes only as a path, after %s", type(error).__name__)
        sizes += [file.picture_size] if file.picture_type else []
        result.append(file)
    return result


def fit(data: bytes) -> tuple[str, bytes]:
    """Return the media type and the bytes of a picture that every provider takes."""
    media_type, reduced = _fit(io.BytesIO(data), len(data))
    return media_type, reduced or data


def _fit(source: Path | io.BytesIO, size: int) -> tuple[str, bytes | None]:
    """Return the picture's media type, with new bytes unless it is right as it is."""
    from PIL import Image  # Only a host that gets a picture pays for the import.

    with Image.open(source, formats=FORMATS) as image:
        if image.width * image.height > MAX_DECODED_PIXELS:
            raise Image.DecompressionBombError
        image.verify()  # Decoding skips a PNG's checksums, and a provider may not.
    with Image.open(source, formats=FORMATS) as image:
        if size <= MAX_BYTES and _is_taken_everywhere(image):
            image.load()
            return Image.MIME[image.format or ""], None
        return _reduce(image)


def _with_picture(file: SavedFile, inbox: Path, room: int) -> SavedFile:
    path = inbox / file.relative_path
    media_type, data = _fit(path, file.size)
    if data is None:
        shown = replace(file, picture_type=media_type, picture_size=file.size)
        return shown if file.size <= room else file
    if len(data) > room:
        return file
    shown = replace(file, picture_type=media_type, picture_size=len(data), is_reduced=True)
    with DurableFile(inbox / shown.picture_path) as copy:
        copy.write(data)
    sync_folder(path.parent)
    return shown


def _is_taken_everywhere(image: "Image") -> bool:
    return (
        image.mode in TAKEN_EVERYWHERE.get(image.format or "", ())
        and max(image.size) <= MAX_SIDE
        and not getattr(image, "is_animated", False)
        and image.getexif().get(ORIENTATION, 1) == 1
    )


def _reduce(original: "Image") -> tuple[str, bytes]:
    """Return the first frame, upright and small. It is a PNG if that fits, to keep text sharp."""
    from PIL import Image, ImageOps

    scale = min(MAX_SIDE / max(original.size), 1)
    size = round(original.width * scale), round(original.height * scale)
    if scale < 1 and min(size) < MIN_SIDE:
        raise ValueError("the picture is too narrow")
    original.draft(None, size)  # A JPEG is then decoded at a fraction of its size.
    image = original
    if image.mode == "I;16":
        image = image.point(lambda value: value / 257).convert("L")
    if image.mode not in ("RGB", "RGBA") or "transparency" in image.info:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)
    image.getexif().clear()
    image.getexif()[ORIENTATION] = original.getexif().get(ORIENTATION, 1)
    ImageOps.exif_transpose(image, in_place=True)
    image.info.clear()  # A colour profile or a comment can be larger than the picture.
    if original.format in ("PNG", "GIF") and len(data := _encode(image, "PNG")) <= MAX_BYTES:
        return "image/png", data
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    while len(data := _encode(image, "JPEG")) > MAX_BYTES:
        image = ImageOps.scale(image, 0.8)
    return "image/jpeg", data


def _encode(image: "Image", format: str) -> bytes:
    image.save(output := io.BytesIO(), format)
    return output.getvalue()
