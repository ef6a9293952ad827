"""What may be pasted into Claude Code's terminal UI, and how to know it again afterwards."""

import re
import unicodedata
from dataclasses import dataclass

EXIT_WORDS = ("exit", "quit", ":q", ":q!", ":wq", ":wq!")
IMAGE_ENDINGS = (".png", ".jpg", ".jpeg", ".gif", ".webp")
TAIL_CHARS = 40

# `re` compiles these at their first use, which keeps them out of the template.
LINE_BREAK = r"\r\n?|[\x0b\x0c\x85\u2028\u2029]"
CONTROL = r"[\x00-\x08\x0e-\x1f]"
UNSEEN = (
    r"[\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b\u200e\u200f"
    r"\u202a-\u202e\u2060-\u206f\u3164\ufeff\uffa0\ufff0-\ufffb\U000e0000-\U000e0fff]"
)
STRAY_JOINERS = r"(?<![^\x00-\x7f])[\u200c\u200d\ufe00-\ufe0f]+(?!\u20e3)"
"""These are part of an emoji or of some scripts, and mean nothing after ASCII."""
MENTION = r"(?<![!-~])@(?=\S)"
PATH_BREAK = r"""(\n| (?=["']?/))"""
"""Where the UI cuts a paste into pieces, to see whether each is the path of an image."""
PASTE_TAG = r'</?pasted_content id="\w*">'
FOLDED = r"\[Pasted text #\d+(?: \+(\d+) lines?)?\]"


def harmless(prompt: str) -> str:
    """The prompt, changed so that the UI takes all of it as text. Empty if none of it shows."""
    text = re.sub(LINE_BREAK, "\n", prompt)
    text = re.sub(CONTROL, lambda found: chr(ord("␀") + ord(found[0])), text)
    # The UI removes these itself, which can uncover a command or cost the Enter.
    text = re.sub(STRAY_JOINERS, "", re.sub(UNSEEN, "", text)).rstrip()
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


@dataclass(frozen=True)
class Likeness:
    """Enough to recognise a pasted text by, in a few bytes that the lock's notes can hold."""

    digest: str
    length: int
    tail: str
    line_breaks: int

    @classmethod
    def of(cls, text: str) -> "Likeness":
        import hashlib  # It loads OpenSSL, which no other worker should pay for.

        subject = _gist(text)
        digest = hashlib.sha256(subject.encode(errors="replace")).hexdigest()[:32]
        return cls(digest, len(subject), subject[-TAIL_CHARS:], text.count("\n"))

    def is_prompt(self, prompt: str) -> bool:
        """Whether it is the text of this transcript row."""
        return Likeness.of(prompt).digest == self.digest

    def fills(self, box: str) -> bool:
        """Whether the input box holds it and nothing else: whole, folded, or scrolled."""
        if folded := re.fullmatch(FOLDED, box.strip()):
            return int(folded[1] or 0) == self.line_breaks or self.is_prompt(box)
        shown = Likeness.of(box)
        scrolled = shown.length < self.length and shown.tail == self.tail
        return bool(box.strip()) and (shown.digest == self.digest or scrolled)


def _gist(text: str) -> str:
    """Without what the UI changes: it wraps lines and long pastes, and escapes its own tags."""
    bare = re.sub(PASTE_TAG, "", text.replace("\\", ""))
    return unicodedata.normalize("NFC", re.sub(r"[\s\u200c\u200d\ufe00-\ufe0f]+", "", bare))
