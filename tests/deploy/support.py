"""Runs programs and servers for the deployment tests, on loopback."""

import json
import os
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]
HLOFARM = ROOT / "build/bin/hlofarm"
OVERLAYS = sorted(path.name for path in (ROOT / "k8s/overlays").iterdir())


def run(*command, **options):
    """Returns the output of a command that must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def objects_in(text):
    return [item for item in yaml.safe_load_all(text) if item]


def render(folder):
    return objects_in(run("kubectl", "kustomize", ROOT / "k8s" / folder))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out waiting for a condition"
        time.sleep(0.05)
    return result


def fetch(port, path):
    """Returns the status and the page. The status is 0 while nothing listens."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=10) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


class Servers:
    """Starts processes that log into a folder, and ends them in reverse order."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # The group includes the program that an init has started.
            process.wait()

    def start(self, name, *command, **options):
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder, process_group=0, **options)
        self.processes.append(process)
        return process

    def json_log(self, name):
        return [json.loads(line) for line in (self.folder / f"{name}.log").read_text().splitlines()]
