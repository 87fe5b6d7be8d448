import subprocess

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import hlofarm
from hlofarm._program import PROGRAM


@pytest.fixture
def run_exported(tmp_path):
    def run(jitted, *args, **kwargs):
        jitted.export(tmp_path / "model.mlir", tmp_path / "inputs", *args, **kwargs)
        for command in ("compile model.mlir", "run model.hfx --inputs inputs --outputs outputs.npz"):
            subprocess.run([PROGRAM, *command.split()], cwd=tmp_path, check=True)
        return list(np.load(tmp_path / "outputs.npz").values())

    return run


def test_every_kind_of_argument_is_exported(run_exported):
    table = np.arange(3, dtype="f")

    def f(unused, x, power, count, key, flag, *, scale, narrow, mode):
        small = sum(each.astype("f") for each in narrow.values())
        return x**power * scale + table + small, count + flag + len(mode), jax.random.bits(key, (2,))

    narrow = {name: np.full(3, 2, getattr(ml_dtypes, name)) for name in ("bfloat16", "float8_e5m2", "float8_e4m3fn")}
    args = ({"a": jnp.ones(5), "b": None}, np.arange(3.0), 2, 7, jax.random.key(1), True)
    kwargs = {"scale": 0.5, "narrow": narrow, "mode": "fast"}
    static = {"static_argnums": 2, "static_argnames": "mode"}
    results = run_exported(hlofarm.jit(f, **static), *args, **kwargs)
    for ours, theirs in zip(results, jax.jit(f, **static)(*args, **kwargs), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_exporting_donates_nothing(run_exported):
    x = jnp.ones(3)
    assert run_exported(hlofarm.jit(lambda x: x + 1, donate_argnums=0), x)[0].tolist() == [2] * 3
    assert not x.is_deleted()


@pytest.fixture
def with_weights(monkeypatch):
    """Returns a function whose weights count as large. Some are closed over by a jitted function inside a loop."""
    monkeypatch.setattr(hlofarm._weights, "MAX_BYTES_IN_TEXT", 1000)
    draw = np.random.default_rng(0).integers
    outer, inner = (jnp.asarray(draw(-1, 2, (128, 128)), dtype) for dtype in (jnp.float32, jnp.bfloat16))
    order, mask = draw(0, 128, 4096, np.uint16), draw(0, 2, 1 << 14) > 0
    layer = jax.jit(lambda x: (x @ inner.astype("f")) % 5)

    def f(x):
        y = jax.lax.fori_loop(0, 3, lambda _, y: layer(y), x @ outer)
        return y, layer(x)[order], jnp.where(mask, x[1], 0)

    return f


def test_large_weights_stay_out_of_the_text_and_end_up_in_the_artifact(with_weights, run_exported, tmp_path):
    x = np.arange(128, dtype="f")
    compiled = hlofarm.jit(with_weights, donate_argnums=0).lower(x).compile(target="cpu")
    compiled.save(tmp_path / "alone.hfx")
    ways = [compiled(x), hlofarm.load(tmp_path / "alone.hfx")(x), hlofarm.jit(with_weights)(x)]
    for results in (*ways, run_exported(hlofarm.jit(with_weights), x)):
        for ours, theirs in zip(results, with_weights(x), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
    assert (tmp_path / "model.mlir").stat().st_size < 128 * 128 * 4


@pytest.mark.parametrize("dtype", ["bool", "int4", "uint8", "int32", "float8_e4m3fn", "bfloat16", "complex64"])
@pytest.mark.parametrize("size", [1, 20_000])
def test_a_closed_over_array_may_have_any_type(with_weights, dtype, size):
    x = np.arange(128, dtype="f")
    constant = (np.arange(size) % 5).astype(jax.numpy.dtype(dtype))

    def model(x):
        return with_weights(x)[0], jax.numpy.where(x[1] > 0, constant, constant[0]).astype("complex64")

    compiled = hlofarm.jit(model).lower(x).compile(target="cpu")
    np.testing.assert_array_equal(compiled(x)[1], constant.astype("complex64"), strict=True)


def test_a_model_with_large_weights_still_draws_fresh_numbers(with_weights):
    x = np.arange(128, dtype="f")
    noisy = hlofarm.jit(lambda x: with_weights(x)[0] + jax.lax.rng_uniform(0.0, 0.5, x.shape)).lower(x).compile()
    first, second = noisy(x), noisy(x)
    np.testing.assert_array_equal(np.floor(first), with_weights(x)[0])
    assert (first != second).any()
