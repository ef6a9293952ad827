"""`worker-pool doctor` names each problem with its cure, and changes nothing."""

import json
import os

import pytest

from tests.support import confinement, real_clis
from tests.support.operating import COMMAND, finished, run, started
from worker_pool._cli.doctor.folders import judge_file_system


def statuses(ran):
    checks = ran.json["checks"]
    assert all(one["cure"] for one in checks if one["status"] in ("warning", "problem"))
    return {(one["subject"], one["check"]): one["status"] for one in checks}


async def test_a_sound_installation_passes_beside_a_running_pool(pool, state_dir, cwd):
    await pool.session("chat").ask("hi")
    ran = await run("doctor", "--state-dir", state_dir, env={"PATH": cwd})
    assert (ran.status, ran.err) == (0, "")
    assert "passes SQLite's check" in ran.out and "not installed: claude" in ran.out
    assert ran.out.endswith("Nothing here would stop a turn.\n")
    assert [info.id for info in await pool.sessions()] == ["chat"]


async def test_each_broken_agent_and_a_damaged_store_are_problems(state_dir, cwd):
    old = cwd / "node_modules/@anthropic-ai/claude-code"
    old.mkdir(parents=True)
    manifest = {"name": "@anthropic-ai/claude-code", "version": "1.0.3"}
    (old / "package.json").write_text(json.dumps(manifest))
    (old / "cli").write_text("#!/bin/sh\nexec cat\n")
    (old / "cli").chmod(0o755)
    (cwd / "state").mkdir()
    (cwd / "state/pool.db").write_text("not a store" * 100)
    (cwd / "pool.toml").write_text(
        f'state_dir = "state"\n[agents.demo]\n[agents.pi]\ncommand = "./nowhere"\n'
        f'[agents.claude]\ncommand = "{old}/cli"\nenv = {{ HOME = "{cwd}" }}\n'
        '[agents.dies]\nkind = "demo"\ncommand = ["sh", "-c", "echo no licence >&2; exit 3"]\n'
    )
    ran = await run("doctor", "--config", "pool.toml", "--json")
    found = statuses(ran)
    assert (ran.status, ran.json["ok"]) == (1, False)
    assert {key for key, status in found.items() if status == "problem"} == {
        ("state folder", "store"),
        ("agent pi", "program"),
        ("agent claude", "version"),
        ("agent dies", "start"),
    }
    assert found["agent demo", "start"] == "ok"
    assert "no licence" in ran.out and "1.0.3" in ran.out
    assert os.listdir(cwd / "state") == ["pool.db"]


async def test_the_confinement_is_tried_and_sessions_that_share_a_folder_are_listed(
    pool, state_dir, tmp_path
):
    if not confinement.has_namespaces():
        pytest.skip("this machine allows no user namespaces")
    for id in ("ann", "bob"):
        await pool.session(id).send("hi")
    await pool.session("apart", cwd=tmp_path).send("hi")
    ran = await run("doctor", "--agent", "demo", "--state-dir", state_dir)
    assert "namespace: agents are confined" in ran.out and "could reach none" in ran.out
    assert "these sessions share a work folder: ann, bob\n" in ran.out


async def test_a_folder_that_cannot_be_made_and_a_bad_file_are_problems(state_dir, cwd):
    (cwd / "file").write_text("[limits]\nmax_live = 0")
    ran = await run("doctor", "--agent", "demo", "--state-dir", "file/state", "--json")
    assert (ran.status, statuses(ran)["state folder", "rights"]) == (1, "problem")
    ran = await run("doctor", "--config", "file")
    assert (ran.status, "max_live must be" in ran.out) == (1, True)


@pytest.mark.parametrize(
    ("kind", "status"),
    [("nfs4", "problem"), ("fuse.sshfs", "problem"), ("tmpfs", "warning"), ("xfs", "ok")],
)
def test_a_file_system_is_judged_by_its_type(kind, status):
    assert judge_file_system(kind).status == status


async def test_real_clis_tell_their_versions_and_no_model_is_called(
    make_agent, model, home, state_dir, cwd
):
    names = ["claude", "codex"]
    for name in names:
        make_agent(name)  # This skips the test if that CLI is not installed.
    env = real_clis.scratch_env(model, home)
    env["PATH"] += f"{os.pathsep}{real_clis.BIN}"
    words = [word for name in names for word in ("--agent", name)]
    async with started(COMMAND, "doctor", "--json", *words, env=env) as process:
        ran = await finished(process)
    assert ran.status == 0, ran.out + ran.err
    assert [statuses(ran)[f"agent {name}", "version"] for name in names] == ["ok", "ok"]
    assert model.requests == []
    assert not [*home.glob(".claude/projects/*/*.jsonl"), *home.glob(".codex/sessions/**/*.jsonl")]
