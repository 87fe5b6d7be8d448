"""A worker runs on a read-only root, and Triton's assembler needs a temporary folder."""

import json
import os
import shlex
import subprocess

import pytest
from support import HLOFARM, OVERLAYS, ROOT, render, run

WITH_TRITON = ["--target=cuda:sm_90", "--tune=off", "--prefer=triton"]
ROW_SUM = """HloModule m
add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT s = f32[] add(a, b) }
ENTRY e {
  p = f32[64,256] parameter(0)
  zero = f32[] constant(0)
  ROOT r = f32[64] reduce(p, zero), dimensions={1}, to_apply=add
}"""


def writable_folders(overlay):
    """Returns the folders that a container may write to, for each pool of workers."""
    pods = [item["spec"]["template"]["spec"] for item in render(f"overlays/{overlay}") if item["kind"] == "Deployment"]
    mounts = [pod["containers"][0]["volumeMounts"] for pod in pods]
    return [{mount["mountPath"] for mount in each if not mount.get("readOnly")} for each in mounts]


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_every_worker_pod_can_write_to_tmp(overlay):
    pools = writable_folders(overlay)
    assert pools
    assert all("/tmp" in folders for folders in pools)


def test_the_worker_of_compose_can_write_to_tmp():
    worker = json.loads(run("docker-compose", "config", "--format=json", cwd=ROOT))["services"]["worker"]
    assert "/tmp" in {entry.split(":")[0] for entry in worker["tmpfs"]}


@pytest.mark.parametrize("unit", sorted((ROOT / "packaging/systemd").glob("*worker*")), ids=lambda path: path.name)
def test_a_worker_under_systemd_can_write_to_tmp(unit):
    assert "PrivateTmp=yes" in unit.read_text().splitlines()


def compile_on_a_read_only_root(folder, tmp_is_writable):
    """Compiles with Triton in a mount namespace where only the store, and perhaps /tmp, can be written."""
    folder.mkdir()
    (folder / "m.hlo").write_text(ROW_SUM)
    # Python also tries the working directory, which is the root in a pod. The program itself may lie under /tmp.
    script = f"""
        mount --bind {shlex.quote(str(folder))} /mnt
        exec 3< {shlex.quote(str(HLOFARM))}
        for place in /tmp /var/tmp; do mount -t tmpfs -o ro tmpfs $place; done
        {"mount -o remount,rw /tmp" if tmp_is_writable else ""}
        mount -o remount,bind,ro /
        cd /
        /proc/self/fd/3 compile /mnt/m.hlo -o /mnt/ --store=/mnt/store {" ".join(WITH_TRITON)}
    """
    environment = {name: value for name, value in os.environ.items() if name not in ("TMPDIR", "TEMP", "TMP")}
    command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False, env=environment)


def test_triton_compiles_with_only_the_folders_of_the_gpu_pod(tmp_path):
    (tmp_path / "m.hlo").write_text(ROW_SUM)
    for needed in (
        ["unshare", "--map-root-user", "--mount", "true"],
        [HLOFARM, "compile", "m.hlo", "--store=s", *WITH_TRITON],
    ):
        done = subprocess.run(needed, capture_output=True, text=True, timeout=300, check=False, cwd=tmp_path)
        if done.returncode != 0:
            pytest.skip(f"this host lacks mount namespaces, Triton or the CUDA toolkit: {done.stderr}")
    as_deployed = compile_on_a_read_only_root(tmp_path / "pod", all("/tmp" in it for it in writable_folders("gpu")))
    assert as_deployed.returncode == 0, as_deployed.stderr
    assert (tmp_path / "pod/m.hfx").read_bytes() == (tmp_path / "m.hfx").read_bytes()
    assert "temporary directory" in compile_on_a_read_only_root(tmp_path / "bare", tmp_is_writable=False).stderr
