"""Claude Code's record."""

import os

from worker_pool._agents import providers
from worker_pool._agents.base import Agent
from worker_pool._agents.kind import (
    Copy,
    Home,
    Json,
    Kind,
    Provider,
    RenamedLogin,
    Transcripts,
    Variables,
    under,
)

FOLDER = ".claude"
STATE = f"{FOLDER}/.claude.json"
ACCOUNT_KEYS = ("customApiKeyResponses", "mcpServers", "oauthAccount", "primaryApiKey", "userID")
PROJECT_KEYS = (
    *("allowedTools", "disabledMcpServers", "disabledMcpjsonServers", "enabledMcpjsonServers"),
    *("hasClaudeMdExternalIncludesApproved", "hasTrustDialogAccepted", "mcpServers"),
)
SKILLS = under(FOLDER, "*.md agents/* commands/* rules/* skills/*")
"""Some other CLIs read these too."""
PLUGINS = under(f"{FOLDER}/plugins", "cache marketplaces repos")
TRANSCRIPTS = Transcripts(FOLDER, "projects/*/{}.jsonl", indexes=[])


def _locate(args: list[str], paths: dict[str, str]) -> None:
    """Unless its variable moves the folder, Claude Code keeps its state beside that folder."""
    if paths[FOLDER] == os.path.join(paths[""], FOLDER):
        paths[STATE] = os.path.join(paths[""], ".claude.json")


def _edit_settings(operators: Json) -> Json:
    """Keep a dormant conversation for ever, and the agent's memory in the session's own home."""
    kept = {key: value for key, value in operators.items() if key != "autoMemoryDirectory"}
    return kept | {"cleanupPeriodDays": 36_500}


def _merge_state(operators: Json, own: Json, cwd: str) -> Json:
    """The operator's file also has the prompts and the paths of other conversations."""
    projects = own.get("projects") or {}
    project = (operators.get("projects") or {}).get(cwd) or {}
    if project or cwd in projects:
        own = own | {"projects": {cwd: _with_keys(projects.get(cwd, {}), project, PROJECT_KEYS)}}
    return _with_keys(own, operators, ACCOUNT_KEYS if "userID" in operators else ACCOUNT_KEYS[:-1])


def _with_keys(target: Json, source: Json, keys: tuple[str, ...]) -> Json:
    others = {key: value for key, value in target.items() if key not in keys}
    return others | {key: source[key] for key in keys if key in source}


class ClaudeCode(Agent):
    """Claude Code, in its headless mode."""

    _kind = Kind(
        name="claude",
        program=["claude"],
        oldest_version="2.1.309",
        driver="claude.ClaudeDriver",
        format="claude",
        home=Home(
            folders={"CLAUDE_CONFIG_DIR": FOLDER},
            locate=_locate,
            linked=[
                *SKILLS,
                *PLUGINS,
                *under(FOLDER, "hooks output-styles/* scripts workflows/*"),
                "Library/Keychains",
            ],
            copied=[
                Copy(f"{FOLDER}/settings.json", _edit_settings),
                Copy(STATE, merge=_merge_state),
                Copy(f"{FOLDER}/plugins/*.json"),
            ],
            settings=[
                *under(FOLDER, "settings.json .claude.json CLAUDE.md"),
                "/etc/claude-code/managed-*.json",
            ],
            login=RenamedLogin(
                f"{FOLDER}/.credentials.json", "CLAUDE_SECURESTORAGE_CONFIG_DIR", names_folder=True
            ),
            left_out=under(
                FOLDER,
                ".claude.json* .credentials.json* backups cache debug session-env sessions"
                " shell-snapshots statsig telemetry",
            ),
            tied_to_path=[],
            filed_by_cwd=[f"{FOLDER}/projects"],
            transcripts=TRANSCRIPTS,
        ),
        variables=Variables(
            passed=[
                *("ANTHROPIC_*", "CLAUDE_*", "MCP_*", "API_TIMEOUT_MS", "BASH_*_MS", "IS_SANDBOX"),
                *("BASH_MAX_OUTPUT_LENGTH", "ENABLE_TOOL_SEARCH", "MAX_*_TOKENS"),
            ],
            providers=[
                Provider(["CLAUDE_CODE_USE_BEDROCK"], providers.AWS, [providers.AWS_LOGIN]),
                Provider(
                    ["CLAUDE_CODE_USE_VERTEX"],
                    [*providers.GOOGLE_CLOUD, "CLOUD_ML_REGION"],
                    [providers.GOOGLE_CLOUD_LOGIN],
                ),
                Provider(["CLAUDE_CODE_USE_FOUNDRY"], ["AZURE_*"], [".azure"]),
            ],
            withheld=[
                # A Claude Code above the host sets these. They name its own files and sockets, and
                # some are reported to turn the transcript off.
                *("CLAUDECODE", "CLAUDE_CODE_CHILD_SESSION", "CLAUDE_CODE_ENTRYPOINT"),
                *("CLAUDE_CODE_EXECPATH", "CLAUDE_CODE_MESSAGING_*", "CLAUDE_CODE_SESSION_ID"),
                *("CLAUDE_CODE_SSE_PORT", "CLAUDE_ENV_FILE", "CLAUDE_PID", "CLAUDE_PROJECT_DIR"),
                *("CLAUDE_CODE_TMPDIR", "CLAUDE_TMPDIR", "CLAUDE_*MEMORY_DIR"),
                # With this one, a resume would run an interrupted prompt a second time.
                "CLAUDE_CODE_RESUME_INTERRUPTED_TURN",
            ],
        ),
    )
