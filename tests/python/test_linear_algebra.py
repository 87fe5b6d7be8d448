"""Compares linear algebra with JAX's. Each function gives results that are free of any choice of sign or order."""

import subprocess

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest
from jax import lax
from jax.experimental import sparse

import hlofarm
from hlofarm._program import PROGRAM


def spectral(a):
    def root(x):
        values, vectors = jnp.linalg.eigh(x @ x.conj().T + jnp.eye(5), UPLO="U", symmetrize_input=False)
        return vectors * jnp.sqrt(values) @ vectors.conj().T

    def polar(x):
        u, _, vh = jnp.linalg.svd(x[:3], full_matrices=False)
        return u @ vh

    u, s, vh = lax.linalg.svd(a[:3], algorithm=lax.linalg.SvdAlgorithm.QR)
    gradients = [jax.grad(lambda x, f=f: abs(f(x)).sum())(a) for f in (root, polar)]
    deficient = jnp.linalg.pinv(jnp.stack([a[:, :2] @ a[:2], a]), rtol=1e-4)
    return root(a), u * s @ vh[:3], gradients, deficient, jnp.linalg.lstsq(a[:, :3], a[0])[0], jnp.linalg.cond(a)


def direct(a):
    return (
        jsl.qr(a, pivoting=True),
        [lax.linalg.tridiagonal(a, lower=lower) for lower in (True, False)],
        lax.linalg.tridiagonal_solve(a[0].at[0].set(0), a[1], a[2].at[-1].set(0), a),
        [jsl.qr_multiply(a, a.T, mode=mode) for mode in ("left", "right")],
        jnp.triu(lax.linalg.cholesky_update(jnp.triu(a.real), a[4].real)),
        jnp.tril(lax.linalg.symmetric_product(a.real[:, :3], a.real, alpha=2.0, beta=0.5)),
        sparse.BCSR.fromdense(jnp.triu(a, 2), nse=8) @ a,
    )


def general(a):
    values, left, right = lax.linalg.eig(a)
    return right * values @ jnp.linalg.inv(right), left.conj().T @ a - values[:, None] * left.conj().T


def only_on_cpu(a):
    return jsl.hessenberg(a, calc_q=True), jsl.sqrtm(a + 5 * jnp.eye(5))


def matrix(dtype):
    real, imaginary = np.random.default_rng(0).standard_normal((2, 5, 5))
    return (real + 1j * imaginary if dtype == "complex64" else real).astype(dtype)


def check_close(actual, expected):
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


def interpret(folder, text, *arguments):
    (folder / "model").write_text(text)
    np.savez(folder / "in.npz", *arguments)
    subprocess.run([PROGRAM, "eval", "model", "--inputs", "in.npz", "--outputs", "out.npz"], cwd=folder, check=True)
    return list(np.load(folder / "out.npz").values())


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("function", [spectral, direct, general, only_on_cpu])
def test_every_spelling_of_a_routine_is_read(function, dtype, tmp_path):
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(function)(matrix(dtype))
    traced = jax.jit(function).trace(matrix(dtype))
    for platform in ["cpu"] if function is only_on_cpu else ["cpu", "cuda"]:
        lowered = traced.lower(lowering_platforms=(platform,))
        for text in (lowered.as_text(), lowered.as_text("hlo")):
            check_close(interpret(tmp_path, text, matrix(dtype)), expected)


def test_a_block_scaled_dot_scales_each_block(tmp_path):
    def product(a, b, a_scales, b_scales):
        operands = [x.astype(jnp.float8_e4m3fn) for x in (a, b)]
        return jax.nn.scaled_matmul(*operands, *(x.astype(jnp.float8_e8m0fnu) for x in (a_scales, b_scales)))

    generator = np.random.default_rng(0)
    a, b = (generator.integers(-8, 8, (2, rows, 64)).astype("f") for rows in (3, 4))
    a_scales, b_scales = (np.exp2(generator.integers(-2, 3, (2, rows, 2))).astype("f") for rows in (3, 4))
    expected = (a * a_scales.repeat(32, -1)) @ (b * b_scales.repeat(32, -1)).mT
    lowered = jax.jit(product).trace(a, b, a_scales, b_scales).lower(lowering_platforms=("cuda",))
    for text in (lowered.as_text(), lowered.as_text("hlo")):
        check_close(interpret(tmp_path, text, a, b, a_scales, b_scales), expected)


@pytest.mark.parametrize("function", [spectral, direct, general])
def test_compiled_linear_algebra_follows_jax(function, target):
    check_close(hlofarm.jit(function)(matrix("float32")), jax.jit(function)(matrix("float32")))
