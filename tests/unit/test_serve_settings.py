"""The TOML file of `worker-pool serve`."""

import pytest

from worker_pool import ClaudeCode, Limits, Pi
from worker_pool._cli import settings
from worker_pool._cli.text import CommandError

SAMPLE = """\
state_dir = "state"

[limits]
max_live = 50
idle_timeout_s = false

[agents.review]
kind = "claude"
command = ["./sandbox", "claude"]
args = ["--model", "opus"]
env = { TEAM = "café", SSH_AUTH_SOCK = false }

[agents.pi]
command = "pi-next"
resumable = false
"""


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "pool.toml").write_bytes(data)
        return settings.read(tmp_path / "pool.toml")

    return read


@pytest.mark.parametrize(
    "data", [SAMPLE.encode(), SAMPLE.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_a_file_gives_its_agents_and_limits_with_paths_beside_it(read, data, tmp_path):
    found = read(data)
    assert found.state_dir == str(tmp_path / "state")
    assert settings.make_limits(found.limits) == Limits(max_live=50, idle_timeout_s=None)
    assert found.agents == {
        "review": ClaudeCode(
            command=[str(tmp_path / "sandbox"), "claude"],
            args=["--model", "opus"],
            env={"TEAM": "café", "SSH_AUTH_SOCK": None},
        ),
        "pi": Pi(command=["pi-next"], resumable=False),
    }


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"statedir = 'x'", "unknown key statedir: did you mean state_dir?"),
        (b"[agents.pi]\nmodle = 'x'", "unknown key agents.pi.modle"),
        (b"[agents.mine]", "agents.mine.kind is missing"),
        (b"[agents.mine]\nkind = 'Pi'", "agents.mine.kind must be one of"),
        (b"[agents]\npi = 1", "agents.pi must be a table"),
        (b"[agents.pi]\nargs = '--fast'", "agents.pi.args must be a list of strings"),
        (b"[agents.pi]\nenv = { N = 1 }", "agents.pi.env.N must be a string"),
        (b"on_term = 'DRAIN'", "on_term must be one of detach, drain"),
        (b"port = true", "port must be a whole number"),
        (b"\nport =", "pool.toml: Invalid value"),
        ("port = 1".encode("utf-16"), "is not UTF-8"),
    ],
)
def test_what_is_wrong_is_named(read, data, cause):
    with pytest.raises(CommandError) as failure:
        read(data)
    assert cause in failure.value.message


def test_only_an_acp_agent_takes_an_auth_method(read):
    assert read(b'[agents.grok]\nauth_method = "key"').agents["grok"].auth_method == "key"
    with pytest.raises(CommandError, match="only for an ACP agent"):
        read(b'[agents.pi]\nauth_method = "key"')
