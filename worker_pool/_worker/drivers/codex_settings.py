"""Makes today's settings hold in Codex, which would ignore many of them without a word.

`codex app-server` accepts the flags of the terminal UI and obeys none of them. A resumed thread
also keeps the permissions, model and folder that it last had, whatever the configuration says now.
"""

from collections.abc import Iterator

from bridge.tail import Row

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
    "--profile": "pass the profile's settings with -c, or give the agent a CODEX_HOME of its own",
    "--worktree": "give the session a worktree as its cwd",
}
BYPASS_HOOK_TRUST = "--dangerously-bypass-hook-trust"
SANDBOX_MODES = {
    "dangerFullAccess": "danger-full-access",
    "readOnly": "read-only",
    "workspaceWrite": "workspace-write",
}
PERMISSIONS = ("activePermissionProfile", "approvalPolicy", "approvalsReviewer", "cwd", "sandbox")
MODEL_SETTINGS = ("model", "modelProvider", "reasoningEffort")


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


def thread_config(args: list[str]) -> Row:
    """Return the settings that Codex takes for one thread, and not from `-c`."""
    return {"bypass_hook_trust": True} if BYPASS_HOOK_TRUST in args else {}


def probe_params(config: Row) -> Row:
    """Return the parameters of a throwaway thread, which shows what a new thread would get.

    The configuration alone can't show that. An unset key reads as null, and its default depends on
    the project's trust and on managed requirements. The thread starts no hook or MCP server.
    """
    servers = {name: {"enabled": False} for name in config.get("mcp_servers") or {}}
    return {"ephemeral": True, "config": {"mcp_servers": servers, "features.hooks": False}}


def resume_params(today: Row, config: Row, args: list[str]) -> Row:
    """Return the parameters of `thread/resume` that replace its stored settings with today's."""
    names = ("approvalPolicy", "approvalsReviewer", "cwd", "runtimeWorkspaceRoots")
    params = {name: today.get(name) for name in (*names, "model", "modelProvider", "serviceTier")}
    if profile := today.get("activePermissionProfile"):
        params["permissions"] = profile["id"]
    else:
        params["sandbox"] = SANDBOX_MODES.get(today["sandbox"]["type"])
    reasoning = {
        "model_reasoning_effort": today.get("reasoningEffort"),
        "model_reasoning_summary": config.get("model_reasoning_summary"),
    }
    chosen = {key: value for key, value in reasoning.items() if value}
    return params | {"config": chosen | thread_config(args)}


def differences(today: Row, resumed: Row, names: tuple[str, ...]) -> str:
    """Describe the named settings in which a resumed thread differs from a new one."""
    return ", ".join(
        f"{name} is {resumed.get(name)} and not {today.get(name)}"
        for name in names
        if resumed.get(name) != today.get(name)
    )
