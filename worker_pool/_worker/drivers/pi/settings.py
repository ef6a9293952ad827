"""Reads the flags and settings of pi that decide which conversation and model a start gets."""

import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import pairwise

from bridge.tail import Row, parse_row

CONVERSATION_FLAGS = ("--continue", "--fork", "--resume", "--session", "--session-id", "-c", "-r")
THINKING_SUFFIX = re.compile(r":(off|minimal|low|medium|high|xhigh|max)$")
FULL_MODEL_NAME = re.compile(r"[^*?[/]+/[^*?[]+")


def refuse_conversation_flags(args: list[str]) -> None:
    for word in args:
        if (flag := word.partition("=")[0]) in CONVERSATION_FLAGS:
            raise ValueError(f"remove {flag} from pi's arguments: the pool picks the conversation")


def read_settings(env: dict[str, str], cwd: str) -> Row:
    """Return the user's settings, overlaid with the project's."""
    home = env.get("HOME") or os.path.expanduser("~")
    user = re.sub("^~", lambda _: home, env.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
    settings: Row = {}
    for folder in (user, ".pi"):
        with suppress(OSError), open(os.path.join(cwd, folder, "settings.json"), "rb") as file:
            settings |= parse_row(file.read()) or {}
    return settings


def model_for_resume(args: list[str], settings: Row) -> str | None:
    """Return a new conversation's model as `provider/id`, or "" if pi finds it without help.

    Given a list of models, pi begins with its default if that is listed, and else with the first.
    At a resume it ignores the list. None means that only pi's catalogue could tell the first.
    """
    flags = dict(pairwise(args))
    listed = flags["--models"].split(",") if "--models" in flags else settings.get("enabledModels")
    if "--model" in flags or not listed:
        return ""
    patterns = [THINKING_SUFFIX.sub("", str(pattern).strip()) for pattern in listed]
    model = str(settings.get("defaultModel"))
    names = (model, f"{settings.get('defaultProvider')}/{model}")
    if any(fnmatchcase(name.lower(), pattern.lower()) for name in names for pattern in patterns):
        return ""
    return patterns[0] if FULL_MODEL_NAME.fullmatch(patterns[0]) else None
