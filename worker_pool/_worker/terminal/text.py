"""Escapes a prompt for Claude Code's terminal UI, and recognises it again afterwards."""

import re
import unicodedata

from worker_pool._records import record

EXIT_WORDS = ("exit", "quit", ":q", ":q!", ":wq", ":wq!")
IMAGE_ENDINGS = (".png", ".jpg", ".jpeg", ".gif", ".webp")
TAIL_CHARS = 40

# `re` compiles these at their first use, which keeps them out of the template.
LINE_BREAK = r"\r\n?|[\x0b\x0c\x85\u2028\u2029]"
CONTROL = r"[\x00-\x08\x0e-\x1f]"
INVISIBLE = (
    r"[\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b\u200e\u200f"
    r"\u202a-\u202e\u2060-\u206f\u3164\ufeff\uffa0\ufff0-\ufffb\U000e0000-\U000e0fff]"
)
STRAY_JOINERS = r"(?<![^\x00-\x7f])[\u200c\u200d\ufe00-\ufe0f]+(?!\u20e3)"
"""Joiners are part of an emoji or of some scripts, and mean nothing after ASCII."""
MENTION = r"(?<![!-~])@(?=\S)"
PATH_BREAK = r"""(\n| (?=["']?/))"""
"""The UI cuts a paste into pieces here, to see whether each is the path of an image."""
PASTE_TAG = r'</?pasted_content id="\w*">'
FOLDED = r"\[Pasted text #\d+(?: \+(\d+) lines?)?\]"


def escape_prompt(prompt: str) -> str:
    """Change a prompt so that the UI takes all of it as text. An invisible one becomes empty."""
    text = re.sub(LINE_BREAK, "\n", prompt)
    text = re.sub(CONTROL, lambda found: chr(ord("␀") + ord(found[0])), text)
    # The UI would remove invisible characters itself, and so uncover a command or lose the Enter.
    text = re.sub(STRAY_JOINERS, "", re.sub(INVISIBLE, "", text)).rstrip()
    text = re.sub(MENTION, r"\\@", text)
    text = "".join(map(_not_an_image, re.split(PATH_BREAK, text)))
    if text.lstrip().startswith(("!", "/")) or text.lstrip().lower() in EXIT_WORDS:
        text = "\\" + text
    # After a space, Enter neither accepts a completion nor continues a line that ends in `\`.
    return text and text + " "


def _not_an_image(piece: str) -> str:
    path = piece.strip().strip("\"'").replace("\\", "")
    is_image = path.startswith(("/", "~")) and path.lower().endswith(IMAGE_ENDINGS)
    return piece + " ." if is_image else piece


@record
class Fingerprint:
    """Identifies a pasted text in a few bytes, so that it fits in the lock file."""

    digest: str
    length: int
    tail: str
    line_breaks: int

    @classmethod
    def of(cls, text: str) -> "Fingerprint":
        import hashlib  # It loads OpenSSL, which no other worker should pay for.

        bare = _normalized(text)
        digest = hashlib.sha256(bare.encode(errors="replace")).hexdigest()[:32]
        return cls(digest, len(bare), bare[-TAIL_CHARS:], text.count("\n"))

    def is_prompt(self, prompt: str) -> bool:
        """True if a transcript row with this prompt holds the pasted text."""
        return Fingerprint.of(prompt).digest == self.digest

    def fills(self, box: str) -> bool:
        """True if the input box holds the text and nothing else: whole, folded or scrolled."""
        if folded := re.fullmatch(FOLDED, box.strip()):
            return int(folded[1] or 0) == self.line_breaks or self.is_prompt(box)
        shown = Fingerprint.of(box)
        scrolled = shown.length < self.length and shown.tail == self.tail
        return bool(box.strip()) and (shown.digest == self.digest or scrolled)


def _normalized(text: str) -> str:
    """Remove what the UI changes: it wraps lines and long pastes, and escapes its own tags."""
    bare = re.sub(PASTE_TAG, "", text.replace("\\", ""))
    return unicodedata.normalize("NFC", re.sub(r"[\s\u200c\u200d\ufe00-\ufe0f]+", "", bare))
