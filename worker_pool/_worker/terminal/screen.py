"""Reads Claude Code's input box off a captured screen."""

import re

RULE = "──"
PROMPT_SIGN = "❯\N{NO-BREAK SPACE}"
SCROLLED = "  "
"""The box begins like this when its first line is out of sight."""
WORKING = "esc to interrupt"
"""This shows under an empty box a moment before the status file says `busy`."""
STYLE = r"\x1b\[[0-9;:]*m|\x1b\]8;[^\x1b]*\x1b\\"
HINT = r"(?:\x1b\[7m(?:\x1b\[[0-9;]*m)*[^\x1b])?(?:\x1b\[[0-9;]*m)*?\x1b\[(?:0;)?2m"
"""A suggestion in an empty box is dim, but for its first letter when the cursor is drawn there."""


def input_box(lines: list[str], cursor_row: int) -> str | None:
    """Return the text in the box, or None unless keys now go to a box that takes a prompt.

    The box is found from the cursor, since a reply, or a Claude Code that has been put in the
    background, can leave the picture of one on the screen.
    """
    plain = [re.sub(STYLE, "", line) for line in lines]
    rules = [row for row, line in enumerate(plain) if line.startswith(RULE)]
    top = max((row for row in rules if row < cursor_row), default=None)
    bottom = min((row for row in rules if row > cursor_row), default=None)
    if top is None or bottom is None or any(WORKING in line for line in plain[bottom:]):
        return None
    first, *rest = plain[top + 1 : bottom]
    if not (first.startswith(PROMPT_SIGN) or (rest and first.startswith(SCROLLED))):
        return None
    if re.match(HINT, lines[top + 1].partition(PROMPT_SIGN)[2]):
        return ""
    return "\n".join(line[len(PROMPT_SIGN) :].rstrip() for line in (first, *rest))
