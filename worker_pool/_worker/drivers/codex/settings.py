"""Works out how to give a resumed thread today's settings. This does no I/O.

A resumed thread keeps the permissions, model and folder that it last had, whatever the
configuration says now.
"""

from bridge.tail import Row

BYPASS_HOOK_TRUST = "--dangerously-bypass-hook-trust"
SANDBOX_MODES = {
    "dangerFullAccess": "danger-full-access",
    "readOnly": "read-only",
    "workspaceWrite": "workspace-write",
}
PERMISSIONS = ("activePermissionProfile", "approvalPolicy", "approvalsReviewer", "cwd", "sandbox")
MODEL_SETTINGS = ("model", "modelProvider", "reasoningEffort")


def thread_config(args: list[str]) -> Row:
    """Return the settings that Codex takes for one thread, and not from `-c`."""
    return {"bypass_hook_trust": True} if BYPASS_HOOK_TRUST in args else {}


def probe_params(config: Row) -> Row:
    """Return the parameters of a throwaway thread, which shows what a new thread would get.

    The configuration alone can't show that. An unset key reads as null, and its default depends on
    the project's trust and on managed requirements. The thread starts no hook or MCP server, and no
    login shell to take a snapshot of.
    """
    # This table replaces the one from `-c`, and Codex refuses a server that has no transport.
    servers = {
        name: {key: server[key] for key in ("command", "url") if key in server} | {"enabled": False}
        for name, server in (config.get("mcp_servers") or {}).items()
    }
    features = {"features.hooks": False, "features.shell_snapshot": False}
    return {"ephemeral": True, "config": {"mcp_servers": servers, **features}}


def resume_params(new_thread: Row, config: Row, args: list[str]) -> Row:
    """Return the parameters of `thread/resume` that replace its stored settings with today's."""
    names = ("approvalPolicy", "approvalsReviewer", "cwd", "runtimeWorkspaceRoots")
    params = {
        name: new_thread.get(name) for name in (*names, "model", "modelProvider", "serviceTier")
    }
    if profile := new_thread.get("activePermissionProfile"):
        params["permissions"] = profile["id"]
    else:
        params["sandbox"] = SANDBOX_MODES.get(new_thread["sandbox"]["type"])
    reasoning = {
        "model_reasoning_effort": new_thread.get("reasoningEffort"),
        "model_reasoning_summary": config.get("model_reasoning_summary"),
    }
    chosen = {key: value for key, value in reasoning.items() if value}
    return params | {"config": chosen | thread_config(args)}


def differences(new_thread: Row, resumed: Row, names: tuple[str, ...]) -> str:
    """Describe the named settings in which a resumed thread differs from a new one."""
    return ", ".join(
        f"{name} is {resumed.get(name)} and not {new_thread.get(name)}"
        for name in names
        if resumed.get(name) != new_thread.get(name)
    )
