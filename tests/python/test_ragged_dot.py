"""JAX spells a ragged dot out with masks for a CPU, and keeps it whole for a GPU. Both must become grouped dots."""

import json
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlofarm
from hlofarm._program import PROGRAM


def loss(rows, weights, sizes):
    hidden = jax.nn.gelu(jax.lax.ragged_dot(rows, weights[0], sizes, precision="highest"))
    return jnp.sum(jax.lax.ragged_dot(hidden, weights[1], sizes, precision="highest") ** 2)


def experts_and_rows():
    random = np.random.default_rng(0)
    rows, up, down = (
        random.normal(0, 0.2, shape).astype(np.float32) for shape in [(300, 40), (6, 40, 72), (6, 72, 24)]
    )
    return rows, (up, down)


@pytest.mark.parametrize("sizes", [[50] * 6, [0, 1, 290, 0, 2, 3], [200, 200, 0, 0, 5, 0], [90, -40, 70, 30, -5, 60]])
def test_experts_have_the_gradients_that_jax_gives(sizes, target, tmp_path):
    if min(sizes) < 0 and target != "cpu":
        pytest.skip("only the masks give negative sizes a meaning")
    arguments = (*experts_and_rows(), np.array(sizes, np.int32))
    gradient = jax.grad(loss, (0, 1))
    compiled = hlofarm.jit(gradient, tune="off").lower(*arguments).compile()
    compiled.save(tmp_path / "experts.hfx")
    inspected = json.loads(subprocess.check_output([PROGRAM, "inspect", tmp_path / "experts.hfx", "--json"]))
    grouped = [each for each in inspected["computations"] if each["ops"] == ["grouped-dot"]]
    assert sum(each["count"] for each in grouped) == 6
    for ours, theirs in zip(*map(jax.tree.leaves, (compiled(*arguments), jax.jit(gradient)(*arguments))), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
