"""The settings that point each CLI at the mock model, from a scratch HOME."""

import json
from pathlib import Path

PI_SETTINGS = {
    "defaultProvider": "mock",
    "defaultModel": "mock-model",
    "compaction": {"keepRecentTokens": 50},  # Newer versions never compact what they keep.
    "retry": {"maxRetries": 1, "baseDelayMs": 10, "provider": {"maxRetries": 0}},
}
CODEX_CONFIG = """\
# With no model set, Codex takes a real one's name, and offers the tools that it would get.
model_provider = "mock"
check_for_update_on_startup = false

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "MOCK_KEY"
wire_api = "responses"
request_max_retries = 1
stream_max_retries = 1

[analytics]
enabled = false

[features]
plugins = false
apps = false
"""
HERMES_CONFIG = """\
model:
  provider: custom
  default: mock-model
  base_url: MOCK_URL/v1
  api_key: ${MOCK_KEY}
  context_length: 200000
  supports_vision: true
agent: {api_max_retries: 2, environment_probe: false}
approvals: {mode: manual}
security: {tirith_enabled: false, allow_lazy_installs: false}
model_catalog: {enabled: false}
curator: {enabled: false}
"""
OPENCODE_CONFIG = {
    "model": "mock/mock-model",
    "enabled_providers": ["mock"],
    "autoupdate": False,
    "share": "disabled",
    "lsp": False,
    "formatter": False,
    "permission": {"bash": {"*": "allow", "rm *": "ask"}},
    "provider": {
        "mock": {
            "npm": "@ai-sdk/openai-compatible",  # This one is built in, so nothing is installed.
            "options": {"baseURL": "MOCK_URL/v1", "apiKey": "{env:MOCK_KEY}"},
            "models": {
                "mock-model": {
                    "limit": {"context": 200_000, "output": 8000},
                    "modalities": {"input": ["text", "image"], "output": ["text"]},
                }
            },
        }
    },
}
GROK_CONFIG = """\
[cli]
auto_update = false

[features]
telemetry = false
feedback = false
remote_fetch = false
managed_config = false
turn_summary = false  # The summary's request has tools, so the mock would take it for a turn.

[telemetry]
mixpanel_enabled = false
trace_upload = false

[models]
default = "mock"
max_retries = 2

[model.mock]
model = "mock-model"
base_url = "MOCK_URL/v1"
env_key = "MOCK_KEY"
api_backend = "chat_completions"
context_window = 200000
"""
GEMINI_SETTINGS = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 2},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "model": {"name": "mock-model", "disableLoopDetection": True},  # The filler repeats itself.
    "tools": {"useRipgrep": False},
}
QWEN_SETTINGS = {
    "general": {"enableAutoUpdate": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "security": {"auth": {"selectedType": "openai"}},
    "model": {"name": "mock-model"},
    "modelProviders": {
        "openai": [
            {
                "id": "mock-model",
                "envKey": "MOCK_KEY",
                "baseUrl": "MOCK_URL/v1",
                "generationConfig": {
                    "maxRetries": 1,
                    "retryInitialDelayMs": 10,
                    "modalities": {"image": True},
                },
            }
        ]
    },
    "tools": {"approvalMode": "default"},
    "memory": {
        "enableManagedAutoMemory": False,
        "enableManagedAutoDream": False,
        "enableAutoSkill": False,
    },
    # The list of these skills would fill the pipe of a worker that a test has frozen.
    "skills": {"disabledLevels": ["bundled"]},
    "ui": {"enableFollowupSuggestions": False},
}


def configure_home(home: Path, url: str) -> dict[str, str]:
    """Write the settings of every CLI under `home`, and return their environment."""
    (home / ".codex").mkdir(parents=True, exist_ok=True)
    (home / ".codex/config.toml").write_text(CODEX_CONFIG.format(url=url))
    (home / ".pi/agent").mkdir(parents=True, exist_ok=True)
    provider = {"baseUrl": f"{url}/v1", "api": "openai-responses", "apiKey": "MOCK_KEY"}
    listed = [{"id": id, "input": ["text", "image"]} for id in ("mock-model", "other-model")]
    models = {"providers": {"mock": {**provider, "models": listed}}}
    (home / ".pi/agent/models.json").write_text(json.dumps(models))
    (home / ".pi/agent/settings.json").write_text(json.dumps(PI_SETTINGS))
    return {
        "HOME": str(home),
        "ANTHROPIC_API_KEY": "made-up",
        "ANTHROPIC_BASE_URL": url,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "1",
        "MOCK_KEY": "made-up",
        "PI_OFFLINE": "1",
        "PI_TELEMETRY": "0",
    } | _configure_acp_agents(home, url)


def _configure_acp_agents(home: Path, url: str) -> dict[str, str]:
    """These settings also switch off telemetry, update checks, catalog fetches and installs."""
    plugin = {"dependencies": {"@opencode-ai/plugin": "*"}}
    files = {
        ".hermes/config.yaml": HERMES_CONFIG,
        # Hermes has no switch for these two fetches, but a cache under an hour old prevents them.
        ".hermes/models_dev_cache.json": json.dumps({"mock": {"models": {}}}),
        ".hermes/cache/openrouter_model_metadata.json": json.dumps({"mock": {}}),
        ".config/opencode/opencode.json": json.dumps(OPENCODE_CONFIG),
        # OpenCode always installs its plugin kit, unless the install looks done.
        ".config/opencode/node_modules/.keep": "",
        ".config/opencode/package-lock.json": json.dumps({"packages": {"": plugin}}),
        ".grok/config.toml": GROK_CONFIG,
        ".gemini/settings.json": json.dumps(GEMINI_SETTINGS),
        ".qwen/settings.json": json.dumps(QWEN_SETTINGS),
    }
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text.replace("MOCK_URL", url))
    off = ["AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE"]
    return {f"OPENCODE_DISABLE_{name}": "1" for name in off} | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "METADATA_SERVER_DETECTION": "none",
        "HERMES_DISABLE_LAZY_INSTALLS": "1",
        "GROK_DISABLE_AUTOUPDATER": "1",
        "GROK_ERROR_REPORTING": "0",
        "GROK_TURN_TRANSIENT_RETRY": "0",  # Otherwise a 500 is retried for nearly a minute.
        "GROK_OFFICIAL_MARKETPLACE_AUTO_REGISTER": "0",
        "GROK_CLI_CHAT_PROXY_BASE_URL": f"{url}/v1",
        "GROK_XAI_API_BASE_URL": f"{url}/v1",
        "GEMINI_API_KEY": "made-up",
        "GOOGLE_GEMINI_BASE_URL": url,
        "QWEN_CODE_DISABLE_PRECONNECT": "1",
    }
