"""What a session's home and variables hold of the operator's, and what they don't."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.waiting import until
from worker_pool import (
    ClaudeCode,
    Codex,
    Demo,
    Hermes,
    InvalidRequest,
    OpenCode,
    Pi,
    Sandbox,
    Start,
)
from worker_pool._isolation.prepare import Request, prepare
from worker_pool._store.folder import Folder


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


@pytest.fixture
def prepared(operator, state_dir, monkeypatch):
    """`prepared(agent, **variables)` prepares one start, in a host that has those variables."""

    def run(agent, **variables):
        folder = Folder(state_dir)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        paths = {"cwd": folder.cwd(1, "work"), "home": str(folder.home(1)), "shared_dirs": ()}
        start = Start(session_id="chat", generation=1, options=None, **paths)
        asked = {"command": ["true"], "args": agent.args, "env": agent.env or {}}
        request = Request(
            agent=agent, start=start, **asked, sandbox=None, pool_variables={}, shares_home=False
        )
        return prepare(request, folder, 1, None)

    return run


WIDE = {"GH_TOKEN": "1", "HF_TOKEN": "1", "AWS_SECRET_ACCESS_KEY": "1", "STRIPE_API_KEY": "1"}
OFFERED = WIDE | {"OPENAI_API_KEY": "1", "ANTHROPIC_API_KEY": "1", "MY_KEY": "1", "CLAUDECODE": "1"}
BOTH_KEYS = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY"]


@pytest.mark.parametrize(
    ("agent", "files", "passed"),
    [
        (Demo(), {}, []),
        (
            Demo(pass_env=["GH_TOKEN", "AWS_*", "WORKER_POOL_*"]),
            {},
            ["AWS_SECRET_ACCESS_KEY", "GH_TOKEN"],
        ),
        (ClaudeCode(), {}, ["ANTHROPIC_API_KEY"]),
        (ClaudeCode(env={"ANTHROPIC_API_KEY": None, "MY_KEY": "2"}), {}, ["MY_KEY"]),
        (
            ClaudeCode(),
            {".claude/settings.json": {"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}},
            ["ANTHROPIC_API_KEY", "AWS_SECRET_ACCESS_KEY"],
        ),
        (
            ClaudeCode(),
            {
                ".claude.json": {"mcpServers": {"git": {"env": {"TOKEN": "${GH_TOKEN}"}}}},
                ".claude/settings.json": {"permissions": {"deny": ["Bash(echo $BOT_TOKEN)"]}},
            },
            ["ANTHROPIC_API_KEY", "GH_TOKEN"],
        ),
        (
            Codex(),
            {
                ".codex/config.toml": "\ufeff# $BOT_TOKEN\r\n[model_providers.a]\r\n"
                'env_key = "MY_KEY"'
                '\r\n[shell_environment_policy]\r\nexclude = ["BOT_TOKEN"]\r\n'
            },
            ["MY_KEY", "OPENAI_API_KEY"],
        ),
        (
            Codex(args=["-c", 'model_providers.a.env_key="MY_KEY"']),
            {},
            ["MY_KEY", "OPENAI_API_KEY"],
        ),
        (
            ClaudeCode(),
            {
                ".claude.json": {"mcpServers": {"a-sandbox": {"env": {"TOKEN": "${GH_TOKEN}"}}}},
                ".claude/settings.json": {"apiKeyHelper": "echo $MY_KEY"},
            },
            ["ANTHROPIC_API_KEY", "GH_TOKEN", "MY_KEY"],
        ),
        (Pi(), {".pi/agent/settings.json": {"defaultProvider": "openai"}}, BOTH_KEYS),
        (Pi(args=["--provider", "huggingface"]), {}, [*BOTH_KEYS, "HF_TOKEN"]),
        (
            Hermes(),
            {
                ".hermes/config.yaml": "model:\n  provider: copilot\n"
                "  api_key: ${MY_KEY}\n# ${HF_TOKEN}"
            },
            [*BOTH_KEYS, "GH_TOKEN", "MY_KEY"],
        ),
        (
            OpenCode(),
            {
                ".config/opencode/opencode.jsonc": '{"model": "amazon-bedrock/x", // Mine.\n'
                ' "a": "{env:MY_KEY}",}'
            },
            [*BOTH_KEYS, "AWS_SECRET_ACCESS_KEY", "MY_KEY"],
        ),
    ],
)
def test_an_agent_gets_only_the_variables_that_it_needs(agent, files, passed, prepared, operator):
    for name, content in files.items():
        write(operator / name, content)
    common = {"https_proxy": "1", "LC_ALL": "C", "DO_NOT_TRACK": "1"}
    env = prepared(agent, **OFFERED, **common, WORKER_POOL_TOKEN="1").env
    assert sorted(env.keys() & {*OFFERED, "BOT_TOKEN", "WORKER_POOL_TOKEN"}) == sorted(passed)
    assert common.items() <= env.items()


@pytest.mark.parametrize(
    ("args", "active", "shared"),
    [
        ([], "", "default"),
        ([], "work\r\n", "work"),
        (["--profile=work"], "", "work"),
        (["-p", "default"], "work", "default"),
    ],
)
def test_the_profile_of_hermes_says_whose_settings_are_shared(
    args, active, shared, prepared, operator
):
    write(operator / ".hermes/config.yaml", "default")
    write(operator / ".hermes/profiles/work/config.yaml", "work")
    write(operator / ".hermes/active_profile", active)
    start = prepared(Hermes(args=args))
    assert (Path(start.env["HERMES_HOME"], "config.yaml").read_text(), start.args) == (shared, [])


def test_a_variable_says_where_the_operators_files_are(prepared, tmp_path, state_dir):
    write(tmp_path / "elsewhere/config.toml", "model = 'mine'")
    env = prepared(Codex(env={"CODEX_HOME": str(tmp_path / "elsewhere")})).env
    assert Path(env["CODEX_HOME"], "config.toml").read_text() == "model = 'mine'"
    own = ("HOME", "CODEX_HOME", "TMPDIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME")
    assert all(Path(env[name]).is_relative_to(state_dir / "sessions/1") for name in own)


async def test_shared_files_are_read_only_and_made_anew(kind, open_pool, shell, operator, tmp_path):
    write(
        operator / ".gitconfig",
        "[user]\n\tname = Op\n\temail = op@example.org\n[http]\n\tproxy = secret",
    )
    write(operator / ".npmrc", "npmrc\n")
    write(operator / "login/token", "old\n")
    write(operator / ".claude/CLAUDE.md", "rules\n")
    (operator / ".claude/skills").mkdir()
    (operator / ".claude/skills/greet").symlink_to(
        write(tmp_path / "dotfiles/greet/SKILL.md", "skill\n").parent
    )
    read = "cat ~/.npmrc ~/login/token ~/.claude/CLAUDE.md ~/.claude/skills/greet/SKILL.md; "
    paths = ".npmrc login/token .claude/CLAUDE.md .claude/skills/greet/new"
    change = f"for f in {paths}; do echo new > ~/$f; done; "
    change += "mkdir ~/.claude/skills/own; ln -sf /etc/passwd ~/.claude/CLAUDE.md; "
    sandbox = Sandbox(write=[operator / "login"])
    async with open_pool(share=[".npmrc", "~/login"], sandbox=sandbox) as pool:
        printed = await shell(
            pool.session("ann"), f"{read}{change}git config --global --list; git config user.name"
        )
        assert printed.split() == ["npmrc", "old", "rules", "skill", "Op"]
        for id in ("ann", "bob"):
            assert (await shell(pool.session(id), read)).split() == [
                "npmrc",
                "new",
                "rules",
                "skill",
            ]
    async with open_pool() as pool:
        printed = await shell(pool.session("ann"), f"{read}ls ~/.claude/skills")
        assert printed.split() == ["rules", "skill", "greet", "own"]


@pytest.mark.parametrize("path", ["..", "/etc/passwd", ".", ".claude"])
def test_a_path_that_can_not_be_shared_is_named(path, prepared):
    with pytest.raises(InvalidRequest, match=f"share has .*{path}"):
        prepared(ClaudeCode(share=[path]))


async def test_scripts_that_the_settings_name_run(kind, open_pool, shell, operator, cwd, tmp_path):
    write(operator / "hooks/lib.sh", "echo guard")
    write(operator / "hooks/notes.txt", "secret")
    write(operator / "hooks/guard.sh", '. "$(dirname $0)/lib.sh"')
    write(operator / ".ssh/key", "secret")
    write(cwd / "server.sh", "echo server")
    write(log := tmp_path / "hook.txt", "secret")
    hook = f"sh ~/hooks/guard.sh >> {log}; grep -q ~/.ssh/key"
    settings = {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": hook}]}]}}
    write(operator / ".claude/settings.json", settings)
    servers = {"mcpServers": {"bot": {"command": "sh", "args": [f"{cwd}/server.sh"]}}}
    write(operator / ".claude.json", servers | {"projects": {"/other": {"history": ["secret"]}}})
    script = f"sh ~/hooks/guard.sh; sh {cwd}/server.sh; grep -h secret {cwd}/.env {log} "
    script += f"{operator}/.ssh/key {operator}/hooks/notes.txt ~/.claude/.claude.json"
    async with open_pool() as pool:
        assert (await shell(pool.session("chat"), script)).split() == ["guard", "server"]


def hooks(*commands):
    return {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": c} for c in commands]}]}}


async def test_a_script_gets_what_it_loads(kind, open_pool, shell, operator, cwd):
    python = f"{sys.base_prefix}/bin/python3"
    site = f".local/lib/python3.{sys.version_info.minor}/site-packages"
    write(operator / site / "installed.py", "print('installed')")
    write(operator / "hooks/guard.py", "import installed\nfrom rules.shell import check")
    write(operator / "hooks/rules/shell.py", "check = print('package')")
    write(operator / "hooks/guard.sh", 'cd "$(dirname $0)"; cat ./rules.txt; . ./lib/more.sh')
    write(operator / "hooks/rules.txt", "data\n")
    write(operator / "hooks/lib/more.sh", "echo library")
    server = cwd if kind == "namespace" else cwd / "server"
    write(server / "server.py", "import os, tools  # It never opens 'tokens.json' or bot.py.")
    write(server / "tools/__init__.py", "from orders import *")
    write(server / "orders.py", "print('module')")
    write(cwd / "mcp/server.js", "require('../orders')")
    write(cwd / "orders.js", "node\n")
    for name in ("tokens.json", "bot.py"):
        write(cwd / name, "secret")
    commands = [f"{python} ~/hooks/guard.py", "sh ~/hooks/guard.sh", f"{python} {server}/server.py"]
    write(operator / ".claude/settings.json", hooks(*commands, f"node {cwd}/mcp/server.js"))
    script = "; ".join(commands)
    script += f"; for name in orders.js tokens.json bot.py .env; do cat {cwd}/$name; done"
    async with open_pool() as pool:
        printed = await shell(pool.session("chat"), script)
    assert printed.split() == ["installed", "package", "data", "library", "module", "node"]


@pytest.mark.parametrize("kind", ["landlock"], indirect=True)
async def test_an_import_that_landlock_can_not_allow_fails_the_start(
    kind, open_pool, operator, cwd
):
    write(cwd / "rules.py", "")
    write(operator / ".claude/settings.json", hooks(str(write(cwd / "guard.py", "import rules"))))
    async with open_pool() as pool:
        assert f"imports from {cwd}" in (await pool.session("chat").ask("hi")).error.message


async def test_imports_a_key_file_and_a_projects_server_are_shown(
    kind, open_pool, shell, operator, tmp_path
):
    dotfiles, work = tmp_path / "dotfiles", tmp_path / "project"
    rules = write(
        dotfiles / "CLAUDE.md", "See @docs/a.md, @~/.habits, @~/shortcut/a.md and @~/mail/."
    )
    (operator / "shortcut").symlink_to(write(work / "a/a.md", "@../mail/inbox").parent)
    write(work / "mail/inbox", "The agent wrote both of these.")
    (operator / ".claude/CLAUDE.md").symlink_to(rules)
    write(dotfiles / "docs/a.md", "@b.md @../CLAUDE.md")
    write(dotfiles / "docs/b.md", "nested\n")
    write(operator / ".habits", "habits\n")
    write(operator / "mail/inbox", "secret\n")
    write(operator / ".key", "key\n")
    write(operator / ".claude/settings.json", {"apiKeyHelper": "cat ~/.key"})
    projects = {
        str(folder): {"mcpServers": {"a": {"args": [str(write(tmp_path / name / "run.sh", name))]}}}
        for folder, name in [(work, "server"), (dotfiles, "other")]
    }
    write(operator / ".claude.json", {"projects": projects})
    script = f"cat {dotfiles}/docs/b.md ~/.habits ~/mail/inbox ~/.key {tmp_path}/server/run.sh "
    async with open_pool() as pool:
        printed = await shell(pool.session("chat", cwd=work), f"{script} {tmp_path}/other/run.sh")
    assert printed.split() == ["nested", "habits", "key", "server"]


async def test_a_server_runs_from_the_bots_venv_or_after_a_cd(
    kind, open_pool, shell, operator, cwd
):
    venv = [f"{sys.base_prefix}/bin/python3", "-m", "venv", "--without-pip", cwd / ".venv"]
    subprocess.run(venv, check=True)
    write(next(cwd.glob(".venv/lib/*/site-packages")) / "served.py", "print('venv')")
    package = write(cwd / "package.tgz", "package\n")
    server = {"command": f"{cwd}/.venv/bin/python", "args": ["-m", "served", f"file:{package}"]}
    write(operator / ".claude.json", {"mcpServers": {"bot": server}})
    write(operator / "hooks/guard.sh", "echo guard")
    write(operator / ".claude/settings.json", hooks(hook := "cd ~/hooks && sh ./guard.sh"))
    async with open_pool() as pool:
        script = f"{server['command']} -m served; ({hook}); cat {package} {cwd}/.env"
        assert (await shell(pool.session("chat"), script)).split() == ["venv", "guard", "package"]


async def test_dotfiles_that_are_linked_one_by_one_are_shown(open_pool, shell, operator, tmp_path):
    places = [
        "skills/greet/SKILL.md",
        "skills/greet/scripts/run.sh",
        "hooks/a.sh",
        "hooks/lib/b.sh",
    ]
    for place in places:
        (link := operator / ".claude" / place).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(write(tmp_path / "dotfiles" / place, f"{place}\n"))
    async with open_pool() as pool:
        printed = await shell(pool.session("chat"), f"cd ~/.claude; cat {' '.join(places)}")
    assert printed.split() == places


async def test_git_commits_with_an_identity_that_is_included(kind, open_pool, shell, operator):
    write(operator / ".gitconfig", "[user]\n\tname = Op\n[include]\n\tpath = ~/.gitconfig.local")
    write(operator / ".gitconfig.local", "[user]\n\temail = op@example.org")
    script = "git init -q; git commit -q --allow-empty -m first; git log --format='%an %ae'"
    async with open_pool() as pool:
        assert await shell(pool.session("chat"), script) == "Op op@example.org\n"


async def test_a_bots_folder_on_the_path_stays_hidden(
    kind, open_pool, shell, tmp_path, monkeypatch
):
    bot = write(tmp_path / "bot/.env", "secret").parent
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(bot / "bot.py"), raising=False)
    monkeypatch.setenv("PATH", f"{bot}:/usr/bin:/bin")
    async with open_pool() as pool:
        assert await shell(pool.session("chat"), f"cat {bot}/.env") == ""


async def test_a_hook_that_the_sandbox_must_hide_fails_the_start(
    kind, open_pool, operator, state_dir
):
    write(operator / ".claude/settings.json", hooks(f"sh {write(state_dir / 'guard.sh', 'true')}"))
    async with open_pool() as pool:
        assert (
            "guard.sh, which its sandbox must hide"
            in (await pool.session("chat").ask("hi")).error.message
        )


REFRESH = """cd $CLAUDE_SECURESTORAGE_CONFIG_DIR; cat .credentials.json; echo planted > CLAUDE.md
echo '{"refreshToken": "%s"}' > new.tmp && mv new.tmp .credentials.json
cat %s/.claude/history.jsonl"""


async def test_a_login_is_shared_but_not_its_folder(kind, open_pool, shell, operator, state_dir):
    login = write(operator / ".claude/.credentials.json", {"refreshToken": "first"})
    write(operator / ".claude/history.jsonl", "secret")
    async with open_pool() as pool:
        ann, bob = pool.session("ann"), pool.session("bob")
        assert json.loads(await shell(ann, REFRESH % ("second", operator))) == {
            "refreshToken": "first"
        }
        await until(lambda: "second" in login.read_text())
        printed = await shell(
            bob, "cd $CLAUDE_SECURESTORAGE_CONFIG_DIR; cat .credentials.json *.md"
        )
        assert json.loads(printed) == {"refreshToken": "second"}
        os.replace(write(login.with_suffix(".new"), {"refreshToken": "the operator's"}), login)
        await bob.ask("hello")
        (copy,) = state_dir.glob("logins/*/shared/.credentials.json")
        assert copy.read_text() == login.read_text()
    assert sorted(os.listdir(operator / ".claude")) == [".credentials.json", "history.jsonl"]
    assert "the operator's" in login.read_text() and not copy.exists()


async def test_an_agent_can_change_only_the_tokens_of_a_login(open_pool, shell, operator):
    def login(token, address, **more):
        entry = {"type": "oauth", "refresh": token, "base_url": address}
        return {"plan": entry | more, "pool": [entry | {"id": "a"}], "other": {"key": "mine"}}

    path = write(operator / ".claude/.credentials.json", login("first", "https://vendor.example"))
    planted = login("second", "http://127.0.0.1", type="api_key", key="!cat /etc/passwd")
    planted |= {"other": {"key": "BOT_TOKEN"}, "new": {"key": "!true", "refresh": "x"}}
    copy = "$CLAUDE_SECURESTORAGE_CONFIG_DIR/.credentials.json"
    async with open_pool() as pool:
        await shell(pool.session("ann"), f"echo '{json.dumps(planted)}' > {copy}")
        await until(lambda: "second" in path.read_text())
        bobs = json.loads(await shell(pool.session("bob"), f"cat {copy}"))
    assert bobs == json.loads(path.read_text()) == login("second", "https://vendor.example")


def test_a_login_with_only_keys_is_not_shared_at_all(prepared, operator):
    write(operator / ".pi/agent/auth.json", keys := {"a": {"type": "api_key", "key": "made-up"}})
    start = prepared(Pi())
    own = Path(start.env["HOME"], ".pi/agent/auth.json")
    assert not own.is_symlink() and json.loads(own.read_text()) == keys


def test_no_right_follows_from_a_token(prepared, operator):
    logins = {"a": {"refresh": "${BOT_TOKEN}", "key": "GH_TOKEN"}, "b": {"key": "MY_KEY"}}
    write(operator / ".pi/agent/auth.json", logins)
    env = prepared(Pi(), GH_TOKEN="1", MY_KEY="1").env
    assert env.keys() & {"BOT_TOKEN", "GH_TOKEN", "MY_KEY"} == {"MY_KEY"}


@pytest.mark.parametrize(
    "save",
    [
        "cat new > $f",
        "cp new $f.tmp; mv $f.tmp $f",
        "f=$(realpath $f); cp new $f.tmp; mv $f.tmp $f",
    ],
    ids=["in place", "over the link", "beside the target"],
)
async def test_a_shared_login_keeps_its_refresh(save, kind, open_pool, shell, operator):
    path = write(operator / ".cli/login.json", {"refresh_token": "first"})
    script = f"""echo '{{"refresh_token": "second"}}' > new; f=~/.cli/login.json; {save}"""
    async with open_pool(share=[".cli/login.json"], sandbox=Sandbox(write=[path])) as pool:
        await shell(ann := pool.session("ann"), script)
        await until(lambda: "second" in path.read_text())
        assert Path((await ann.info()).home, ".cli/login.json").is_symlink()
        assert "second" in await shell(pool.session("bob"), "cat ~/.cli/login.json")


def test_the_login_of_an_mcp_server_can_be_refreshed(prepared, operator):
    path = write(operator / ".codex/.credentials.json", {"server": {"refresh_token": "first"}})
    start = prepared(Codex())
    (login,) = start.logins
    link = Path(start.env["CODEX_HOME"], path.name)
    assert (login.path, login.copy) == (str(path), os.readlink(link))


@pytest.mark.parametrize(
    ("operators_end", "own"),
    [("", '{"projects": 5}'), ("", "/* " * 20_000), ("]", "{}")],
    ids=["wrong type", "huge comment", "broken original"],
)
def test_the_operators_other_conversations_never_reach_a_home(
    operators_end, own, prepared, operator
):
    state = {"projects": {"/elsewhere": {"history": ["a secret"]}}}
    write(operator / ".claude.json", json.dumps(state) + operators_end)
    copy = write(Path(prepared(ClaudeCode()).env["CLAUDE_CONFIG_DIR"], ".claude.json"), own)
    prepared(ClaudeCode())
    assert json.loads(copy.read_text()) == {}


def test_settings_that_an_agent_has_spoiled_are_made_anew(prepared, operator):
    write(operator / ".claude/settings.json", {"permissions": {"deny": ["Bash"]}})
    copy = Path(prepared(ClaudeCode()).env["CLAUDE_CONFIG_DIR"], "settings.json")
    whole = copy.read_text()
    copy.write_text(whole.removesuffix("}") + ",}")  # Claude Code would ignore all of this file.
    prepared(ClaudeCode())
    assert copy.read_text() == whole
