"""Checks that each name and selector finds its object, which an API server does not do."""

import json
import re

import pytest
import yaml
from support import HLOFARM, OVERLAYS, ROOT, objects_in, render, run


def name_of(item):
    return item["metadata"]["name"]


def named_values(tree):
    """Yields every key and its value, at any depth."""
    children = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    for key, value in children:
        yield key, value
        yield from named_values(value)


def variables_of(command):
    return set(re.findall(r"HLOFARM_\w+", run(HLOFARM, command, "--help")))


class Deployed:
    def __init__(self, objects):
        self.objects = objects
        self.workloads = self.of_kind("Deployment", "StatefulSet", "Job")

    def of_kind(self, *kinds):
        return {name_of(item): item for item in self.objects if item["kind"] in kinds}

    def selected(self, labels):
        pods = {name: workload["spec"]["template"] for name, workload in self.workloads.items()}
        return {name: pod for name, pod in pods.items() if labels.items() <= pod["metadata"]["labels"].items()}

    def ports_of(self, labels):
        """Returns the names and numbers of the selected pods' ports."""
        lists = [ports for key, ports in named_values(self.selected(labels)) if key == "ports"]
        return {port[field] for ports in lists for port in ports for field in ("name", "containerPort")}


@pytest.fixture(scope="module", params=OVERLAYS)
def deployed(request, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys")
    run(HLOFARM, "keys", "init", keys)
    secrets = objects_in(run(ROOT / "k8s/print-secrets", keys))
    return Deployed(render(f"overlays/{request.param}") + render("example-job") + secrets)


def test_everything_is_in_the_namespace(deployed):
    namespaces = {item["metadata"].get("namespace") for item in deployed.objects if item["kind"] != "Namespace"}
    assert namespaces == set(deployed.of_kind("Namespace")) == {"hlofarm"}


def test_a_workload_and_its_budget_select_only_its_pods(deployed):
    budgets = deployed.of_kind("PodDisruptionBudget")
    assert set(budgets) == set(deployed.of_kind("Deployment", "StatefulSet"))
    for name, budget in budgets.items():
        for owner in (budget, deployed.workloads[name]):
            assert set(deployed.selected(owner["spec"]["selector"]["matchLabels"])) == {name}


def test_services_and_monitors_find_their_ports(deployed):
    services = deployed.of_kind("Service")
    assert deployed.workloads["coordinator"]["spec"]["serviceName"] in services
    for service in services.values():
        assert {port["targetPort"] for port in service["spec"]["ports"]} <= deployed.ports_of(
            service["spec"]["selector"]
        )
    for monitor in deployed.of_kind("PodMonitor").values():
        ports = deployed.ports_of(monitor["spec"]["selector"]["matchLabels"])
        assert {endpoint["port"] for endpoint in monitor["spec"]["podMetricsEndpoints"]} <= ports


def test_network_policies_find_their_pods_and_ports(deployed):
    policies = deployed.of_kind("NetworkPolicy")
    assert policies
    for policy in policies.values():
        assert all(
            deployed.selected(value["matchLabels"]) for key, value in named_values(policy) if key == "podSelector"
        )
        for rule in policy["spec"].get("ingress", []):
            assert {port["port"] for port in rule["ports"]} <= deployed.ports_of(
                policy["spec"]["podSelector"]["matchLabels"]
            )
        for rule in policy["spec"].get("egress", []):
            for peer in rule.get("to", []):
                assert {port["port"] for port in rule["ports"]} <= deployed.ports_of(peer["podSelector"]["matchLabels"])


def test_pods_find_their_volumes_and_flags(deployed):
    for workload in deployed.workloads.values():
        pod = workload["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        claims = [name_of(claim) for claim in workload["spec"].get("volumeClaimTemplates", [])]
        assert {mount["name"] for mount in container["volumeMounts"]} == {*claims, *(v["name"] for v in pod["volumes"])}
        for volume in pod["volumes"]:
            assert "secret" not in volume or volume["secret"]["secretName"] in deployed.of_kind("Secret")
            assert "configMap" not in volume or volume["configMap"]["name"] in deployed.of_kind("ConfigMap")
        environment = {variable["name"]: variable["value"] for variable in container["env"]}
        assert set(environment) <= variables_of("submit" if "command" in container else container["args"][0])
        if "HLOFARM_GRACE" in environment:
            assert int(environment["HLOFARM_GRACE"]) < pod["terminationGracePeriodSeconds"]


def test_scalers_cover_every_deployment_or_none(deployed):
    targets = {scaler["spec"]["scaleTargetRef"]["name"] for scaler in deployed.of_kind("ScaledObject").values()}
    assert targets == (set(deployed.of_kind("Deployment")) if deployed.of_kind("PodMonitor") else set())


def test_compose_finds_its_files_and_flags():
    services = json.loads(run("docker-compose", "--profile=client", "config", "--format=json", cwd=ROOT))["services"]
    mounts = [mount for service in services.values() for mount in service["volumes"]]
    assert all((ROOT / mount["source"]).exists() for mount in mounts if mount["type"] == "bind")
    (scraped,) = yaml.safe_load((ROOT / "monitoring/prometheus.yaml").read_text())["scrape_configs"][0][
        "dns_sd_configs"
    ]
    for name in scraped["names"]:
        assert set(services[name]["environment"]) <= variables_of(services[name]["command"][0])
        assert services[name]["environment"]["HLOFARM_METRICS"].endswith(f":{scraped['port']}")
    provisioned = yaml.safe_load((ROOT / "monitoring/provisioning/dashboards/hlofarm.yaml").read_text())
    assert provisioned["providers"][0]["options"]["path"] in {
        mount["target"] for mount in services["grafana"]["volumes"]
    }


@pytest.mark.parametrize("unit", sorted((ROOT / "packaging/systemd").iterdir()), ids=lambda path: path.name)
def test_a_unit_sets_only_flags_of_its_command(unit):
    text = unit.read_text()
    assert set(re.findall(r"HLOFARM_\w+", text)) <= variables_of(re.search(r"ExecStart=hlofarm (\w+)", text)[1])
