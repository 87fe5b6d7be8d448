"""Numerical methods."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import ode, sparse
from jax.scipy import linalg
from jax.scipy.sparse.linalg import cg
from op_cases import Case

from program_cases.operands import floats, integers, program


def neighbour_sum(field: Any) -> Any:
    padded = jnp.pad(field, 1)
    return padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2]


def conjugate_gradients(source: Any) -> Any:
    return cg(lambda field: 4.1 * field - neighbour_sum(field), source, tol=1e-12, maxiter=60)[0]


def multigrid(source: Any) -> Any:
    def smooth(field: Any, source: Any) -> Any:
        return lax.fori_loop(0, 2, lambda _, field: 0.2 * (field + neighbour_sum(field) + source), field)

    def cycle(source: Any, levels: int) -> Any:
        field = smooth(jnp.zeros_like(source), source)
        if levels > 0:
            residual = source + neighbour_sum(field) - 4 * field
            coarse = cycle(residual.reshape(len(source) // 2, 2, -1, 2).sum((1, 3)), levels - 1)
            field += jnp.kron(coarse, jnp.ones((2, 2)))
        return smooth(field, source)

    return cycle(source, 4)


def newton_regression(features: Any, labels: Any) -> Any:
    def loss(weights: Any) -> Any:
        logits = features @ weights
        return (jax.nn.softplus(logits) - labels * logits).sum() + weights @ weights

    def step(weights: Any) -> Any:
        return weights - jnp.linalg.solve(jax.hessian(loss)(weights), jax.grad(loss)(weights))

    start = jnp.zeros(features.shape[1])
    return lax.while_loop(lambda weights: jnp.linalg.norm(jax.grad(loss)(weights)) > 1e-7, step, start)


def adaptive_runge_kutta(starts: Any) -> Any:
    def lorenz(state: Any, _: Any) -> Any:
        x, y, z = state
        return jnp.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    return jax.vmap(lambda start: ode.odeint(lorenz, start, jnp.linspace(0, 0.5, 5), rtol=1e-7))(starts)


def matrix_exponentials(generators: Any) -> Any:
    return jax.vmap(linalg.expm)(generators)


def matrix_recurrence(steps: Any, inputs: Any) -> Any:
    def compose(first: Any, second: Any) -> Any:
        return second[0] @ first[0], jnp.einsum("tij,tj->ti", second[0], first[1]) + second[1]

    return lax.associative_scan(compose, (steps, inputs))[1]


def sparse_products(places: Any, values: Any, features: Any) -> Any:
    matrix = sparse.BCOO((values, places), shape=(len(features),) * 2)
    ranks = lax.fori_loop(0, 5, lambda _, ranks: 0.85 * (matrix @ ranks) + 0.15, features[:, 0])
    return ranks, matrix.T @ features


def laplacian_loss_grad(points: Any, first: Any, hidden: Any) -> Any:
    def loss(weights: Any) -> Any:
        def network(point: Any) -> Any:
            return jnp.tanh(jnp.tanh(point @ weights[0]) @ weights[1]).mean()

        laplacians = jax.vmap(lambda point: jnp.trace(jax.hessian(network)(point)))(points)
        return jnp.square(laplacians - jnp.sin(points).prod(1)).mean()

    return jax.grad(loss)((first, hidden))


def tensor_network(left: Any, sites: Any, operator: Any, right: Any) -> Any:
    return jnp.einsum("zawc,zcstd,wusv,vptx,zbxd->zaupb", left, sites, operator, operator, right)


def cases(scale: int) -> list[Case]:
    side = math.isqrt(scale)
    samples, nodes = 5003 * scale, 20011 * scale
    bond = floats(3 * scale, 61, 5, 61)
    return [
        program(conjugate_gradients, floats(211 * side, 199 * side, dtype="float64")),
        program(multigrid, floats(976 * side, 880 * side)),
        program(newton_regression, floats(samples, 51, dtype="float64"), integers(samples, below=2)),
        program(adaptive_runge_kutta, floats(1001 * scale, 3, dtype="float64", limit=10)),
        program(matrix_exponentials, floats(301 * scale, 9, 9, dtype="float64")),
        program(matrix_recurrence, floats(20011 * scale, 5, 5, limit=0.5), floats(20011 * scale, 5)),
        program(sparse_products, integers(7 * nodes, 2, below=nodes), floats(7 * nodes), floats(nodes, 13)),
        program(laplacian_loss_grad, floats(1001 * scale, 3), floats(3, 50), floats(50, 50, limit=0.2)),
        program(tensor_network, bond, floats(3 * scale, 61, 3, 3, 61), floats(5, 3, 3, 5), bond),
    ]
