"""Formats values for display, and escapes text so that it never acts on a terminal."""

import json
import re
import shlex
import shutil
import sys
import textwrap
from datetime import UTC, datetime

import click

CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069"
"""These are the control characters except tab and newline, and the bidirectional overrides."""
IN_PARAGRAPHS = re.compile(rf"(?!\r\n)[{CONTROLS}]")
IN_A_LINE = re.compile(rf"[{CONTROLS}\t\n\u2028\u2029]")
PLAIN_WORD = re.compile(r"[\w@%+:,./-][\w@%+:,./=-]*")


class CommandError(click.ClickException):
    """Ends the command with one line and the status 1."""

    def format_message(self) -> str:
        return line(self.message)


def paragraphs(text: str) -> str:
    return IN_PARAGRAPHS.sub(_escaped, text)


def line(text: str) -> str:
    return IN_A_LINE.sub(_escaped, text)


def screen_width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def pasteable(id: str) -> str:
    """On a screen, quote an id if a shell would change it. In a pipe, only keep it to one line."""
    if screen_width() is None or PLAIN_WORD.fullmatch(id):
        return line(id)
    if not IN_A_LINE.search(id):
        return shlex.quote(id)
    escaped = id.replace("\\", "\\\\").replace("'", "\\'")
    # The shell reads `\x9b` as a byte, and only `\u009b` as a character.
    letters = (rf"\u{ord(one):04x}" if "\x80" <= one <= "\x9f" else line(one) for one in escaped)
    return f"$'{''.join(letters)}'"


def wrapped(text: str, indent: str = "", later_indent: str = "  ") -> str:
    """On a screen, break a line between its words. A long word, such as an id, stays whole."""
    width = screen_width()
    if width is None or len(indent + text) <= width:
        return indent + text
    return textwrap.fill(
        text,
        width,
        initial_indent=indent,
        subsequent_indent=later_indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def excerpt(text: str, most: int = 60) -> str:
    words = " ".join(text[: most * 10].split())
    return line(words if len(words) <= most else f"{words[: most - 3]}...")


def size(count: int | None) -> str:
    return "-" if count is None else f"{count / 1e6:,.0f} MB"


def age(time: str | None) -> str:
    if time is None:
        return "-"
    return duration((datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds())


def duration(seconds: float) -> str:
    minutes, seconds = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def print_result(document: object, words: str, as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        click.echo(line(words))


def warn(message: str) -> None:
    click.echo(f"Warning: {line(message)}", err=True)


def _escaped(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()
