"""Runs the rendered pods as local processes: each mount is a folder, and each port a free one on loopback."""

import base64
import collections
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from support import HLOFARM, ROOT, Servers, fetch, free_port, objects_in, render, run, wait_until

ENTRYPOINT = json.loads(re.search(r"(?m)^ENTRYPOINT (.*)", (ROOT / "Dockerfile").read_text())[1])


class Cluster:
    def __init__(self, servers, overlay):
        self.servers = servers
        self.folder = servers.folder
        run("cmake", "--install", ROOT / "build", "--prefix", self.folder / "usr")
        run(HLOFARM, "keys", "init", self.folder / "keys")
        secrets = objects_in(run(ROOT / "k8s/print-secrets", self.folder / "keys"))
        objects = render(f"overlays/{overlay}") + render("example-job") + secrets
        self.objects = {(item["kind"], item["metadata"]["name"]): item for item in objects}
        self.ports = collections.defaultdict(free_port)  # By pod and port.

    def container(self, kind, name):
        return self.objects[kind, name]["spec"]["template"]["spec"]["containers"][0]

    def port(self, kind, name, port_name):
        (number,) = (port["containerPort"] for port in self.container(kind, name)["ports"] if port["name"] == port_name)
        return self.ports[name, number]

    def local_address(self, pod, host, port):
        if host in ("*", "0.0.0.0"):
            return f"127.0.0.1:{self.ports[pod, port]}"
        (target,) = (
            entry["targetPort"] for entry in self.objects["Service", host]["spec"]["ports"] if entry["port"] == port
        )
        return f"127.0.0.1:{self.port('StatefulSet', host, target)}"

    def fill(self, volume, folder, localize):
        if "secret" in volume:
            for name, encoded in self.objects["Secret", volume["secret"]["secretName"]]["data"].items():
                (folder / name).write_bytes(base64.b64decode(encoded))
                (folder / name).chmod(volume["secret"]["defaultMode"])
        if "configMap" in volume:
            for name, text in self.objects["ConfigMap", volume["configMap"]["name"]]["data"].items():
                (folder / name).write_text(localize(text))

    def start(self, kind, name):
        container = self.container(kind, name)
        places = {mount["mountPath"]: self.folder / name / mount["name"] for mount in container["volumeMounts"]}
        for folder in places.values():
            folder.mkdir(parents=True)
        places["/usr/share"] = self.folder / "usr/share"

        def localize(text):
            text = re.sub(rf"(?<![\w/])({'|'.join(places)})", lambda found: str(places[found[1]]), text)
            return re.sub(r"([\w.*]+):(\d+)$", lambda found: self.local_address(name, found[1], int(found[2])), text)

        for volume in self.objects[kind, name]["spec"]["template"]["spec"]["volumes"]:
            self.fill(volume, self.folder / name / volume["name"], localize)
        environment = {variable["name"]: localize(variable["value"]) for variable in container["env"]}
        environment["PATH"] = f"{self.folder}/usr/bin:/usr/bin:/bin"
        command = container.get("command", ENTRYPOINT) + container["args"]
        return self.servers.start(name, *map(localize, command), env=environment)

    def probe(self, kind, name, which):
        request = self.container(kind, name)[f"{which}Probe"]["httpGet"]
        return fetch(self.port(kind, name, request["port"]), request["path"])[0]


@pytest.mark.parametrize("overlay", ["cpu", "gpu-autoscaled"])
def test_the_pods_pass_their_probes_and_complete_the_example_job(tmp_path, overlay):
    worker, coordinator = ("Deployment", "worker-cpu"), ("StatefulSet", "coordinator")
    with Servers(tmp_path) as servers:
        cluster = Cluster(servers, overlay)
        processes = [cluster.start(*worker)]
        wait_until(lambda: cluster.probe(*worker, "startup") == 200)
        assert (cluster.probe(*worker, "liveness"), cluster.probe(*worker, "readiness")) == (200, 503)

        processes.append(cluster.start(*coordinator))
        for pod in (coordinator, worker):
            wait_until(lambda pod=pod: all(cluster.probe(*pod, p) == 200 for p in ("startup", "liveness", "readiness")))

        assert cluster.start("Job", "example-batch").wait(120) == 0, (tmp_path / "example-batch.log").read_text()
        models = sorted((ROOT / "examples").glob("*.mlir"))
        assert len(models) > 1
        for model in models:
            run(HLOFARM, "check", model, tmp_path / "example-batch/artifacts" / f"{model.stem}.hfx")

        for process in processes:
            process.terminate()
            assert process.wait(30) == 0
        assert len({line["batch"] for line in servers.json_log("coordinator") if "batch" in line}) == 1
        assert servers.json_log("worker-cpu")[0]["level"] == "info"


def children_of(process):
    return [int(child) for child in Path(f"/proc/{process}/task/{process}/children").read_text().split()]


def test_the_entry_point_as_pid_1_reaps_orphans_and_passes_sigterm_on(tmp_path):
    isolate = ["unshare", "--user", "--map-root-user", "--pid", "--kill-child"]
    if subprocess.run([*isolate, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("this host lacks process namespaces")
    run(HLOFARM, "keys", "init", tmp_path / "keys")
    port = free_port()
    leave_an_orphan = ["sh", "-c", 'sleep 1 & exec "$@"', "sh"]
    worker = ["worker", f"--coordinator=ipc://{tmp_path}/absent", "--keys=keys", f"--metrics=127.0.0.1:{port}"]
    environment = {"PATH": f"{HLOFARM.parent}:/usr/bin:/bin", "HLOFARM_CACHE": "none"}
    with Servers(tmp_path) as servers:
        container = servers.start("worker", *isolate, *leave_an_orphan, *ENTRYPOINT, *worker, env=environment)
        wait_until(lambda: fetch(port, "/healthz")[0] == 200)
        (init,) = children_of(container.pid)
        wait_until(lambda: len(children_of(init)) == 1)
        os.kill(init, signal.SIGTERM)
        assert container.wait(30) == 0
