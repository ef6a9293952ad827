"""Pictures to attach, and a provider that is as strict about them as real ones are."""

import base64
import io
import random
import re

from PIL import Image

from tests.support.mock_model.script import Answer

INLINE = re.compile(rb'(?:base64,|"data": ?")([A-Za-z0-9+/]{60,}=*)')


def encoded(image, format="PNG", **options):
    image.save(output := io.BytesIO(), format, **options)
    return output.getvalue()


def noise(width, height, format="JPEG", seed=0, **options):
    """Return a picture that does not compress, as a photo hardly does."""
    pixels = random.Random(seed).randbytes(width * height * 3)
    return encoded(Image.frombytes("RGB", (width, height), pixels), format, **options)


def pictures_in(body: bytes):
    return [base64.b64decode(data) for data in INLINE.findall(body)]


def strict_provider(body: bytes):
    """Refuse a request over 10 MiB, and a picture that is damaged or over 5 MB or 8,000 pixels."""
    if len(body) > 10 << 20:
        return Answer(status=413, error="Request Entity Too Large")
    for data in pictures_in(body):
        try:
            (image := Image.open(io.BytesIO(data))).load()
        except OSError:
            return Answer(status=400, error="Could not process image")
        if len(data) > 5_000_000 or max(image.size) > 8000:
            return Answer(status=400, error="image exceeds the maximum")
    return None
