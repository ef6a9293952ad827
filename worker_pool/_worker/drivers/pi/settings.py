"""Works out the model and the tools that pi would give a new conversation, for a resumed one."""

import os
import re
from codecs import BOM_UTF8
from fnmatch import fnmatchcase

from bridge.files import read_small
from bridge.tail import Row, parse_row
from worker_pool._worker.drivers.programs import first_flag, flag_value

FOLDER_VARIABLE = "PI_CODING_AGENT_DIR"
CONVERSATION_FLAGS = ("--continue", "--fork", "--resume", "--session", "--session-id", "-c", "-r")
THINKING_SUFFIX = re.compile(r":(off|minimal|low|medium|high|xhigh|max)$")
FULL_MODEL_NAME = re.compile(r"[^*?[/]+/[^*?[]+")
APPEND_FLAG = "--append-system-prompt"
DEFAULT_TOOLS = ("read", "bash", "edit", "write")
OTHER_BUILT_IN_TOOLS = ("find", "grep", "ls")
NO_TOOLS_FLAGS = {"--no-builtin-tools", "--no-tools", "-nbt", "-nt"}
ASKS_FOR_TRUST_SINCE = (0, 79, 0)
RESTORES_TOOLS_SINCE = (1, 3, 0)

Version = tuple[int, ...] | None


def refuse_conversation_flags(args: list[str]) -> None:
    if flag := first_flag(args, CONVERSATION_FLAGS):
        raise ValueError(f"remove {flag} from pi's arguments: the pool picks the conversation")


def read_settings(args: list[str], env: dict[str, str], cwd: str, version: Version) -> Row:
    """Return the user's settings, overlaid with the project's if pi would load those."""
    folder = env[FOLDER_VARIABLE]
    user = _read_json(f"{folder}/settings.json")
    always_trusts = version and version < ASKS_FOR_TRUST_SINCE
    if not (always_trusts or _is_trusted(cwd, args, _read_json(f"{folder}/trust.json"), user)):
        return user
    project = _read_json(f"{cwd}/.pi/settings.json")
    tools, inherited = project.get("defaultTools"), user.get("defaultTools")
    if isinstance(tools, list) and isinstance(inherited, list) and all(map(_is_change, tools)):
        project["defaultTools"] = inherited + tools
    return user | project


def instruction_arguments(env: dict[str, str], cwd: str) -> list[str]:
    """The session's own file has its instructions. A project's file or a flag would hide it."""
    paths = [f"{folder}/APPEND_SYSTEM.md" for folder in (f"{cwd}/.pi", env[FOLDER_VARIABLE])]
    return [word for path in filter(os.path.isfile, paths) for word in (APPEND_FLAG, path)]


def model_for_resume(args: list[str], settings: Row) -> str | None:
    """Return a new conversation's model as `provider/id`, or "" if pi finds it without help.

    Given a list of models, pi begins with its default if that is listed, and else with the first.
    At a resume it ignores the list. None means that only pi's catalogue could tell the first.
    """
    flagged = flag_value(args, "--models")
    listed = flagged.split(",") if flagged else settings.get("enabledModels")
    if "--model" in args or not (listed and isinstance(listed, list)):
        return ""
    patterns = [THINKING_SUFFIX.sub("", str(pattern).strip()) for pattern in listed]
    model = str(settings.get("defaultModel"))
    names = (model, f"{settings.get('defaultProvider')}/{model}")
    if any(fnmatchcase(name.lower(), pattern.lower()) for name in names for pattern in patterns):
        return ""
    return patterns[0] if FULL_MODEL_NAME.fullmatch(patterns[0]) else None


def model_problem(args: list[str], settings: Row, model: Row) -> str | None:
    """pi takes any model that it has a key for, in silence, if it can't use its default."""
    wanted = settings.get("defaultProvider"), settings.get("defaultModel")
    has_flag = {"--model", "--models", "--provider"} & set(args)
    found = model.get("provider"), model.get("id")
    if has_flag or settings.get("enabledModels") or not all(wanted) or found == wanted:
        return None
    default = f"{wanted[0]}/{wanted[1]}"
    problem = f"pi would use {found[0]}/{found[1]}, and not its default model {default}"
    return f"{problem}: give it that provider's key, or choose another with model="


def tool_arguments(args: list[str], settings: Row, version: Version) -> list[str]:
    """Return arguments that turn the tools which pi restores at a resume into today's.

    A plain list of names would also turn off extensions' tools, so each is `+name` or `-name`.
    """
    flagged = (flag_value(args, "--tools", "-t") or "").replace(",", " ").split()
    flags_decide = NO_TOOLS_FLAGS.intersection(args) or not all(map(_is_change, flagged))
    if flags_decide or not (version and version >= RESTORES_TOOLS_SINCE):
        return []
    entries = settings.get("defaultTools")
    entries = list(map(str, entries if isinstance(entries, list) else DEFAULT_TOOLS))
    names = [entry for entry in entries if not _is_change(entry)]
    chosen = DEFAULT_TOOLS if entries and not names else names
    changes = [f"-{name}" for name in (*DEFAULT_TOOLS, *OTHER_BUILT_IN_TOOLS) if name not in chosen]
    changes += [*(f"+{name}" for name in chosen), *filter(_is_change, entries), *flagged]
    return ["--tools", ",".join(changes)]


def only_tools(args: list[str]) -> list[str] | None:
    """Return the only tools that the arguments allow, or None if they allow any extension's."""
    flagged = (flag_value(args, "--tools", "-t") or "").replace(",", " ").split()
    if not all(map(_is_change, flagged)):
        return flagged
    return [] if {"--no-tools", "-nt"}.intersection(args) else None


def _is_change(entry: object) -> bool:
    return str(entry).startswith(("+", "-"))


def _is_trusted(cwd: str, args: list[str], decisions: Row, user: Row) -> bool:
    """A flag decides first, then the nearest folder with a saved decision, then the default."""
    for word in reversed(args):
        if word in ("--approve", "-a", "--no-approve", "-na"):
            return word in ("--approve", "-a")
    folder = os.path.realpath(cwd)
    while not isinstance(decisions.get(folder), bool) and folder != "/":
        folder = os.path.dirname(folder)
    return decisions.get(folder, user.get("defaultProjectTrust") == "always") is True


def _read_json(path: str) -> Row:
    """pi runs on without a file that it can't parse, and may then pick another provider."""
    if (content := parse_row(read_small(path).removeprefix(BOM_UTF8).strip() or b"{}")) is None:
        raise ValueError(f"{path} is not a JSON object: repair it, or pi would ignore it")
    return content
