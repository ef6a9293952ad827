"""Which model and tools a resumed conversation of pi is given."""

import json

import pytest

from worker_pool._worker.drivers.pi.settings import (
    model_for_resume,
    model_problem,
    read_settings,
    tool_arguments,
)


@pytest.mark.parametrize(
    ("args", "enabled", "model"),
    [
        ([], None, ""),
        ([], ["acme/small", "acme/large"], ""),
        ([], ["acme/small", "LARGE:high"], ""),
        ([], ["acme/*"], ""),
        ([], ["acme/small:low", "acme/tiny"], "acme/small"),
        ([], ["other/*"], None),
        ([], ["small"], None),
        (["--models", "acme/tiny, acme/small"], ["acme/large"], "acme/tiny"),
        (["--model", "tiny"], ["small"], ""),
    ],
)
def test_a_list_of_models_counts_as_it_does_for_a_new_conversation(args, enabled, model):
    settings = {"defaultProvider": "acme", "defaultModel": "large", "enabledModels": enabled}
    assert model_for_resume(args, settings) == model


@pytest.mark.parametrize(
    ("args", "tools", "changes"),
    [
        ([], None, "-find,-grep,-ls,+read,+bash,+edit,+write"),
        ([], ["read", "ls"], "-bash,-edit,-write,-find,-grep,+read,+ls"),
        ([], [], "-read,-bash,-edit,-write,-find,-grep,-ls"),
        (["-t", "+ls"], ["-bash"], "-find,-grep,-ls,+read,+bash,+edit,+write,-bash,+ls"),
        (["--tools", "read"], None, None),
        (["--no-tools"], None, None),
    ],
)
def test_only_a_pi_that_restores_its_tools_is_told_todays(args, tools, changes):
    settings = {"defaultTools": tools}
    assert tool_arguments(args, settings, (1, 3, 0)) == (["--tools", changes] if changes else [])
    assert tool_arguments(args, settings, (0, 73, 1)) == tool_arguments(args, settings, None) == []


@pytest.mark.parametrize(
    ("version", "args", "saved", "default", "is_read"),
    [
        ((0, 73, 1), [], None, "ask", True),
        ((1, 3, 0), [], None, "ask", False),
        ((1, 3, 0), [], None, "always", True),
        ((1, 3, 0), [], False, "always", False),
        ((1, 3, 0), [], True, "ask", True),
        ((1, 3, 0), ["--no-approve"], True, "ask", False),
        ((1, 3, 0), ["-a"], False, "ask", True),
    ],
)
def test_a_projects_settings_count_if_trusted(
    tmp_path, cwd, version, args, saved, default, is_read
):
    files = {
        tmp_path / ".pi/agent/settings.json": {
            "defaultTools": ["read"],
            "defaultProjectTrust": default,
        },
        tmp_path / ".pi/agent/trust.json": {} if saved is None else {str(tmp_path): saved},
        cwd / ".pi/settings.json": {"defaultTools": ["+bash"]},
    }
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content, indent=2), encoding="utf-8-sig", newline="\r\n")
    settings = read_settings(
        args, {"PI_CODING_AGENT_DIR": f"{tmp_path}/.pi/agent"}, str(cwd), version
    )
    assert settings["defaultTools"] == ["read", "+bash"][: 1 + is_read]


def test_a_settings_file_that_pi_would_ignore_is_refused_by_name(tmp_path):
    env, path = {"PI_CODING_AGENT_DIR": str(tmp_path)}, tmp_path / "settings.json"
    path.write_text("\n")
    assert read_settings([], env, str(tmp_path), None) == {}
    path.write_text('{"defaultModel": "large",}')
    with pytest.raises(ValueError, match=r"settings\.json is not a JSON object"):
        read_settings([], env, str(tmp_path), None)


def test_a_model_that_no_setting_chose_is_reported():
    settings = {"defaultProvider": "acme", "defaultModel": "large"}
    other = {"provider": "other", "id": "small"}
    assert "pi would use other/small" in model_problem([], settings, other)
    assert model_problem([], settings, {"provider": "acme", "id": "large"}) is None
    assert model_problem(["--model", "small"], settings, other) is None
    assert model_problem([], {}, other) is None
