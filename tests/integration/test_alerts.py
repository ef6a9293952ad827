"""Prometheus's own tool loads the alert rules, and fires one from the metrics of a real pool."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.operating import Curl, finished, started
from worker_pool import control

ROOT = Path(__file__).parents[2]
RULES = ROOT / "examples/alerts.yml"
PROMTOOL = shutil.which("promtool") or shutil.which(ROOT / ".ci/prometheus/usr/bin/promtool")


async def promtool(*words):
    async with started(PROMTOOL, *words) as process:
        ran = await finished(process)
    assert ran.status == 0, ran.out + ran.err


async def test_an_expired_login_fires_its_alert_and_no_other(pool, state_dir, tmp_path):
    if PROMTOOL is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("promtool is missing: see .ci/run")
    await promtool("check", "rules", RULES)

    async def scrape():
        _, text = await Curl.of(state_dir).get("/metrics")
        return dict(re.findall(r"^(worker_pool\S+) (\S+)$", text, re.MULTILINE))

    async with control.serve(pool):
        before = await scrape()
        await pool.session("chat").ask("{{status:401}}")
        after = await scrape()
    rules = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
    used = {name for rule in rules for name in re.findall(r"worker_pool_\w+", rule["expr"])}
    assert used <= {series.partition("{")[0] for series in before}
    fired = 'ALERTS{alertname="WorkerPoolLoginRefused", alertstate="firing", code="auth"}'
    case = {
        "interval": "1m",
        "input_series": [{"series": s, "values": f"{before[s]} {after[s]}"} for s in before],
        "promql_expr_test": [
            {"expr": "ALERTS", "eval_time": "1m", "exp_samples": [{"labels": fired, "value": 1}]}
        ],
    }
    (path := tmp_path / "case.yml").write_text(
        json.dumps({"rule_files": [str(RULES)], "tests": [case]})
    )
    await promtool("test", "rules", path)
