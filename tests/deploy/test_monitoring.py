"""A real Prometheus watches a real farm, which loses a worker in the middle of a batch."""

import json
import math
import os
import re
import signal
import time
import urllib.parse

import pytest
import yaml
from support import HLOFARM, ROOT, Servers, fetch, free_port, render, run, wait_until

DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted((ROOT / "monitoring/dashboards").iterdir())}
PANELS = [panel for dashboard in DASHBOARDS.values() for panel in dashboard["panels"]]
ALERTS = yaml.safe_load((ROOT / "monitoring/alerts.yaml").read_text())["groups"][0]["rules"]
MODELS = sorted((ROOT / "examples").glob("*.mlir"))
# oneDNN refuses it.
INTEGER_DOT = """HloModule m
ENTRY e { a = s32[8,8] parameter(0)  ROOT d = s32[8,8] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0} }
"""


class WatchedFarm:
    def __init__(self, servers):
        self.servers = servers
        self.ports = {name: free_port() for name in ("coordinator", "victim", "survivor")}
        self.prometheus = free_port()
        self.address = f"tcp://127.0.0.1:{free_port()}"
        self.environment = {**os.environ, "HLOFARM_COORDINATOR": self.address, "HLOFARM_KEYS": "keys"}
        self.environment |= {"HLOFARM_CACHE": "none", "HLOFARM_LOG_FORMAT": "json", "HLOFARM_LOG_LEVEL": "debug"}
        targets = {"targets": [f"127.0.0.1:{port}" for port in self.ports.values()], "labels": {"namespace": "hlofarm"}}
        config = {
            "global": {"scrape_interval": "200ms", "evaluation_interval": "1s"},
            "rule_files": [str(ROOT / "monitoring/alerts.yaml")],
            "scrape_configs": [{"job_name": "hlofarm", "static_configs": [targets]}],
        }
        (servers.folder / "prometheus.yaml").write_text(yaml.dump(config))
        servers.start(
            "prometheus", "prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=series",
            f"--web.listen-address=127.0.0.1:{self.prometheus}",
        )  # fmt: skip
        wait_until(lambda: fetch(self.prometheus, "/-/ready")[0] == 200)

    def start(self, name, *arguments):
        metrics = f"--metrics=127.0.0.1:{self.ports[name]}"
        return self.servers.start(name, HLOFARM, *arguments, metrics, env=self.environment)

    def command(self, *arguments):
        return run(HLOFARM, *arguments, env=self.environment, cwd=self.servers.folder)

    def query(self, expression):
        """Returns the values of a query that are numbers."""
        status, page = fetch(self.prometheus, "/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
        assert status == 200, page
        values = [float(series["value"][1]) for series in json.loads(page)["data"]["result"]]
        return [value for value in values if not math.isnan(value)]

    def total(self, series):
        values = self.query(f"hlofarm_{series}")
        assert values, series
        return sum(values)

    def await_scrape(self):
        start = time.time()
        wait_until(lambda: min(self.query("timestamp(up)")) > start)

    def work(self):
        self.command("keys", "init", "keys")
        self.start("coordinator", "coordinator", "--store=store", f"--listen={self.address}", "--lease=2")
        victim = self.start("victim", "worker", "--slots=1", "--name=victim")
        wait_until(lambda: self.query("hlofarm_workers") == [1])
        # A stopped worker is still given a job, so the kill is sure to come in the middle of one.
        victim.send_signal(signal.SIGSTOP)
        folder = self.servers.folder
        (folder / "integers.hlo").write_text(INTEGER_DOT)
        (folder / "broken.hlo").write_text("HloModule broken\nENTRY {")
        (folder / "twin.mlir").write_text(MODELS[0].read_text())
        self.batch = self.command("submit", *MODELS, "twin.mlir", "integers.hlo", "broken.hlo").strip()
        wait_until(lambda: json.loads(self.command("workers", "--json"))["busy"] == 1)
        victim.kill()
        wait_until(lambda: self.query("hlofarm_workers_lost_total") == [1])
        self.start("survivor", "worker", "--slots=2", "--name=survivor")
        wait_until(lambda: json.loads(self.command("list", "--json"))["state"] != "running")
        self.record = json.loads(self.command("status", self.batch, "--json"))
        wait_until(lambda: self.query("hlofarm_open_batches") == [0])
        self.await_scrape()


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("farm")) as servers:
        watched = WatchedFarm(servers)
        watched.work()
        yield watched


def test_the_counters_match_the_record(farm):
    done = [model for model in farm.record["models"] if model["ok"]]
    assert (farm.record["done"], farm.record["failed"]) == (len(MODELS) + 2, 1)
    assert farm.total('models_total{outcome="done"}') == farm.record["done"]
    assert farm.total('models_total{outcome="failed"}') == farm.record["failed"]
    assert farm.total("computations_total") == sum(model["distinct"] for model in done)
    assert farm.total('computations_total{source="cached"}') == sum(model["cached"] for model in done)
    assert farm.total('cache_lookups_total{level="artifact"}') == farm.record["total"]
    assert farm.total('cache_lookups_total{level="artifact", result="joined"}') == 1

    # The duplicate model shares all the work of the original.
    compiled = [model for model in done if model["model"] != "twin.mlir"]
    assert farm.total("candidates_measured_total") == sum(model["measured"] for model in compiled) > 0
    assert farm.total("backend_choices_total") == sum(model["distinct"] for model in compiled)
    assert farm.total('cache_lookups_total{level="computation"}') == sum(model["distinct"] for model in compiled)
    misses = farm.total('cache_lookups_total{level="computation", result="miss"}')
    assert misses == sum(model["distinct"] - model["cached"] for model in compiled)
    assert farm.total('backend_refusals_total{backend="onednn", reason="type"}') == 1


def test_the_counters_show_the_lost_worker_and_come_to_rest(farm):
    assert farm.total("lapsed_leases_total") == farm.total("job_retries_total") == 1
    assert farm.total("queue_wait_seconds_count") == farm.total("jobs_total") + 1
    assert farm.total("pool_jobs") == 0
    assert (farm.total('pool_slots{pool="any"}'), farm.total('pool_slots{pool="cpu"}')) == (2, 1)
    assert farm.total('device_seconds_total{pool="cpu", state="measuring"}') > 0


def test_the_compiler_declares_every_label_that_it_uses(farm):
    assert farm.total('step_seconds_total{step="other"}') == farm.total('backend_choices_total{backend="other"}') == 0
    # This farm compiles for the CPU, and attention is the only whole algorithm in its models.
    idle = "triton|cusolver|cufft|integer.dot|thin-dot|gemv|tiled-dot|scan|small-matrices|sort"
    assert min(farm.query(f'hlofarm_step_seconds_total{{step!="other", step!~"{idle}"}}')) > 0
    assert set(farm.query(f'hlofarm_step_seconds_total{{step=~"{idle}"}}')) == {0}


def test_logs_name_the_batch_and_the_job(farm):
    jobs = [line for line in farm.servers.json_log("survivor") if "job" in line]
    assert len(jobs) == farm.total("jobs_total")
    assert {line["batch"] for line in jobs} == {farm.batch}
    (failure,) = (line for line in farm.servers.json_log("coordinator") if "model" in line)
    assert (failure["batch"], failure["model"], failure["level"]) == (farm.batch, "broken.hlo", "warning")


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_a_panel_has_data(farm, panel):
    assert panel["description"]
    assert panel["fieldConfig"]["defaults"]["unit"]
    assert panel["datasource"]["uid"] == "${datasource}"
    for target in panel["targets"]:
        expression = (
            target["expr"].replace("$namespace", ".*").replace("$__rate_interval", "5m").replace("$__range", "5m")
        )
        if 'pool=~"sm_' in expression:
            assert farm.query(expression) == []
            expression = expression.split(" and on (pool) ")[0]
        assert farm.query(expression), expression


def test_each_scaler_reads_a_zero_from_an_idle_farm(farm):
    scalers = [item for item in render("overlays/gpu-autoscaled") if item["kind"] == "ScaledObject"]
    queries = [trigger["metadata"]["query"] for scaler in scalers for trigger in scaler["spec"]["triggers"]]
    assert [farm.query(query) for query in queries] == [[0]] * 4


def test_each_alert_reads_series_that_exist_and_none_fires(farm):
    for alert in ALERTS:
        for name in re.findall(r"hlofarm_\w+(?:\{[^}]*\})?", alert["expr"]):
            assert farm.query(name), name
        assert farm.query(alert["expr"]) == [], alert["alert"]


@pytest.mark.parametrize("process", ["coordinator", "survivor"])
def test_promtool_passes_the_metrics(farm, process):
    assert run("promtool", "check", "metrics", input=fetch(farm.ports[process], "/metrics")[1]) == ""


def test_promtool_passes_the_rules_and_a_test_of_each():
    run("promtool", "check", "config", ROOT / "monitoring/prometheus.yaml")
    cases = ROOT / "tests/deploy/alerts_test.yaml"
    run("promtool", "test", "rules", cases)
    checks = [check for case in yaml.safe_load(cases.read_text())["tests"] for check in case["alert_rule_test"]]
    names = {alert["alert"] for alert in ALERTS}
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == names
    assert {check["alertname"] for check in checks if "exp_alerts" not in check} == names


def test_each_alert_has_a_runbook_entry():
    headings = re.findall(r"^## (.*)", (ROOT / "docs/operators/runbook.md").read_text(), re.MULTILINE)
    assert headings == [alert["alert"] for alert in ALERTS]
    assert [alert["annotations"]["runbook"] for alert in ALERTS] == [
        f"docs/operators/runbook.md#{h.lower()}" for h in headings
    ]
