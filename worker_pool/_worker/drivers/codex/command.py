"""Builds Codex's command line, so that each flag is obeyed or refused by name.

`codex app-server` accepts the flags of the terminal UI, and obeys only `-c` and its like.
"""

import glob
import os
from collections.abc import Iterator

SHORT_FLAGS = {
    "-a": "--ask-for-approval",
    "-c": "--config",
    "-C": "--cd",
    "-i": "--image",
    "-m": "--model",
    "-p": "--profile",
    "-s": "--sandbox",
}
CONFIG_KEYS = {
    "--ask-for-approval": "approval_policy",
    "--model": "model",
    "--sandbox": "sandbox_mode",
}
NO_SANDBOX = ['approval_policy="never"', 'sandbox_mode="danger-full-access"']
SWITCHES = {
    "--dangerously-bypass-approvals-and-sandbox": NO_SANDBOX,
    "--search": ['web_search="live"'],
    "--yolo": NO_SANDBOX,
}
REFUSED_FLAGS = {
    "--add-dir": "use -c sandbox_workspace_write.writable_roots=[...]",
    "--approve-for-me": "use -c approvals_reviewer=auto_review",
    "--cd": "give the session a cwd",
    "--cloud": "remove it",
    "--full-auto": "use --sandbox workspace-write",
    "--image": "use submit(files=...)",
    "--local-provider": "use -c model_provider=...",
    "--oss": "use -c model_provider=...",
    "--profile": "pass the profile's settings with -c, or name another CODEX_HOME in env",
    "--remote": "remove it",
    "--worktree": "give the session a worktree as its cwd",
}


def native_binary(program: str) -> str:
    """Return the binary that npm's `codex` launches, which saves a Node process per session."""
    wrapper = os.path.realpath(program)
    if not wrapper.endswith("/@openai/codex/bin/codex.js"):
        return program
    package = glob.escape(os.path.dirname(os.path.dirname(wrapper)))
    for home in (f"{package}/node_modules/@openai/codex-*", f"{package}-*", package):
        found = glob.glob(f"{home}/vendor/*/bin/codex")
        if len(found) == 1:  # With builds for several systems, the wrapper must choose.
            return found[0]
    return program


def config_arguments(args: list[str]) -> list[str]:
    """Return `-c` arguments that do what these flags mean, or raise if a flag has no such form."""
    overrides = []
    for flag, value in _flags(args):
        if flag in REFUSED_FLAGS:
            raise ValueError(f"`codex app-server` does not obey {flag}: {REFUSED_FLAGS[flag]}")
        if flag in CONFIG_KEYS:
            quoted = value.replace("\\", "\\\\").replace('"', '\\"')
            overrides.append(f'{CONFIG_KEYS[flag]}="{quoted}"')
        overrides += SWITCHES.get(flag, [])
    return [word for override in overrides for word in ("-c", override)]


def _flags(args: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each flag's long name and its value, from `--flag V`, `--flag=V`, `-f V` or `-fV`."""
    words = iter(args)
    for word in words:
        if word[:2] in SHORT_FLAGS:
            flag, value = SHORT_FLAGS[word[:2]], word[2:].removeprefix("=")
        else:
            flag, _, value = word.partition("=")
        if not value and flag in SHORT_FLAGS.values():
            value = next(words, "")
        yield flag, value
