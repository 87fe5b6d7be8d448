import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import hlofarm
from hlofarm._program import PROGRAM

EXAMPLES = Path(__file__).parents[2] / "examples"


def pytest_configure(config):
    for need in ("gpu", "toolkit", "triton"):
        config.addinivalue_line("markers", f"{need}: the test is skipped without it, so CTest runs it separately")


def pytest_sessionfinish(session, exitstatus):
    """If every test was skipped, ends with the status that CTest reports as skipped."""
    outcomes = session.config.pluginmanager.get_plugin("terminalreporter").stats
    if exitstatus == pytest.ExitCode.OK and "skipped" in outcomes and "passed" not in outcomes:
        session.exitstatus = 77


@pytest.fixture(scope="session", autouse=True)
def isolated_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HLOFARM_COORDINATOR", "HLOFARM_KEYS", "HLOFARM_STORE", "HLOFARM_TARGET"):
            patch.delenv(name, raising=False)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HLOFARM_TUNE", "off")
        patch.setenv("HLOFARM_MATMUL_PRECISION", "highest")
        patch.setenv("JAX_DEFAULT_MATMUL_PRECISION", "highest")
        patch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        with jax.default_matmul_precision("highest"):
            yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request, monkeypatch):
    """Runs the test once for each kind of device, as JAX's default here and in child processes."""
    if request.param == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU here")
    monkeypatch.setenv("JAX_PLATFORMS", request.param)
    with jax.default_device(jax.devices(request.param)[0]):
        yield request.param


@pytest.fixture
def cuda_toolkit():
    try:
        hlofarm.jit(abs).lower(1.0).compile(target="cuda:sm_90")
    except (hlofarm.Error, ValueError) as error:
        if "without CUDA" not in str(error) and "needs the CUDA toolkit" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture
def run_example():
    def run(name, *words, python=sys.executable, **options):
        command = [python, EXAMPLES / name, *words]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=600, **options).stdout

    return run


@pytest.fixture
def check_training(run_example):
    def check(**options):
        ours, theirs = (
            [float(line.split()[-1]) for line in run_example("train.py", *words, **options).splitlines()]
            for words in ([], ["--jax"])
        )
        assert len(ours) == 20
        assert ours[-1] < ours[0] / 2
        assert ours == pytest.approx(theirs, rel=1e-3)

    return check


@pytest.fixture
def start_farm(tmp_path_factory, monkeypatch):
    """Starts the named services on a private socket, and points the environment at it."""
    folder = tmp_path_factory.mktemp("farm")
    subprocess.run([PROGRAM, "keys", "init", folder / "keys"], check=True, capture_output=True)
    monkeypatch.setenv("HLOFARM_COORDINATOR", f"ipc://{folder}/socket")
    monkeypatch.setenv("HLOFARM_KEYS", str(folder / "keys"))
    flags = {"coordinator": ["--store", folder / "store", "--listen", os.environ["HLOFARM_COORDINATOR"]], "worker": []}
    processes = []
    yield lambda *services: processes.extend(subprocess.Popen([PROGRAM, name, *flags[name]]) for name in services)
    for process in reversed(processes):
        process.terminate()
        process.wait()
