import os
import signal
import subprocess
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlofarm


def test_the_environment_chooses_the_team_s_farm(start_farm):
    with pytest.raises(hlofarm.FarmError, match=os.environ["HLOFARM_COORDINATOR"]):
        hlofarm.jit(jnp.negative, connect_timeout=1)(1)
    start_farm("coordinator", "worker")
    assert hlofarm.jit(jnp.negative)(1) == -1


def test_ctrl_c_ends_the_wait_and_the_program(start_farm, monkeypatch):
    start_farm("coordinator")
    started, real = [], subprocess.Popen

    def start_and_interrupt(*words, **options):
        started.append(real(*words, **options))
        threading.Timer(0.5, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
        return started[0]

    monkeypatch.setattr(subprocess, "Popen", start_and_interrupt)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        hlofarm.jit(jnp.negative)(1)
    signal.signal(signal.SIGINT, usual)
    assert started[0].returncode == -signal.SIGTERM


def test_a_batch_names_the_model_that_failed_and_keeps_the_others(start_farm, tmp_path):
    start_farm("coordinator", "worker")
    x = np.eye(3, dtype="f")
    models = {
        "-good v1.5": hlofarm.jit(jnp.negative).lower(x),
        "bad": hlofarm.jit(lambda x: jax.ffi.ffi_call("my_kernel", x)(x)).lower(x),
    }
    batch = hlofarm.submit(models, target="cpu")
    with pytest.raises(hlofarm.CompileError, match="the model 'bad' failed") as caught:
        batch.wait()
    assert caught.value.filename == __file__
    batch = hlofarm.Batch(batch.id)
    assert (batch.status()["done"], batch.status()["failed"]) == (1, 1)
    [(name, path)] = batch.fetch(tmp_path).items()
    assert name == "-good v1.5"
    np.testing.assert_array_equal(hlofarm.load(path)(x)[0], -x)


def test_a_batch_can_be_cancelled(start_farm):
    start_farm("coordinator")
    lowered = hlofarm.jit(jnp.negative).lower(1)
    with pytest.raises(ValueError, match="cannot name a file"):
        hlofarm.submit({"../up": lowered})
    batch = hlofarm.submit({"waits": lowered}, target="cpu")
    batch.cancel()
    assert batch.wait()["state"] == "cancelled"


def test_the_sweep_example_fetches_each_variant(start_farm, run_example, tmp_path):
    start_farm("coordinator", "worker")
    run_example("sweep.py", tmp_path)
    assert len(list(tmp_path.iterdir())) == 6
    assert hlofarm.load(tmp_path / "width256_depth1.hfx").parameters[1].shape == (64, 256)
