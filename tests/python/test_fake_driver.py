"""Tests the runtime's calls to the GPU driver with a fake driver, which needs a new process for each test."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import hlofarm

pytestmark = pytest.mark.toolkit


def check_context_is_kept(path):
    driver, seen = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()

    def current():
        driver.cuCtxGetCurrent(ctypes.byref(seen))
        return seen.value

    for own in (None, 1234):
        driver.cuCtxSetCurrent(ctypes.c_void_p(own))
        model = hlofarm.load(path)
        assert current() == own
        for _ in range(5):
            model(np.ones((256, 256), "f"))
            assert current() == own
        del model
        assert not hlofarm._artifact.by_name
        assert current() == own


@pytest.fixture
def run_on_gpu(tmp_path, cuda_toolkit):
    fake = Path(__file__).with_name("fake_driver.c")
    library = Path(hlofarm.__file__).with_name("lib").glob("libhlofarm*")
    names = {name.decode() for name in re.findall(rb"\bcu[A-Z]\w+", next(library).read_bytes())}
    (tmp_path / "rest.c").write_text("".join(f"__attribute__((weak)) int {name}() {{ return 0; }}" for name in names))
    subprocess.run(["clang-22", "-shared", "-fPIC", fake, "rest.c", "-o", "libcuda.so.1"], cwd=tmp_path, check=True)

    def run(capability, **options):
        lowered = hlofarm.jit(jax.nn.softmax).lower(jax.ShapeDtypeStruct((256, 256), "f"))
        lowered.compile(**options).save(tmp_path / "model.hfx")
        settings = {"LD_LIBRARY_PATH": str(tmp_path), "FAKE_GPU": str(capability), "JAX_PLATFORMS": "cpu"}
        command = [sys.executable, __file__, tmp_path / "model.hfx"]
        return subprocess.run(command, env=os.environ | settings, stderr=subprocess.PIPE, text=True)

    return run


def test_loading_running_and_unloading_keep_the_callers_context(run_on_gpu):
    process = run_on_gpu(103, target="cuda:sm_100")
    assert process.returncode == 0, process.stderr


@pytest.mark.triton
def test_tritons_code_is_refused_on_the_next_gpu(run_on_gpu):
    try:
        process = run_on_gpu(103, target="cuda:sm_100", prefer="triton")
    except (hlofarm.Error, ValueError) as error:
        if "not installed" not in str(error):
            raise
        pytest.skip("Triton is not installed")
    assert "is for cuda:sm_100 with code for sm_100a, and this GPU is sm_103" in process.stderr


if __name__ == "__main__":
    check_context_is_kept(sys.argv[1])
