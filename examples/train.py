"""Trains a small classifier with Adam. Only the line with `jit` differs between JAX and hlofarm.

python train.py [--jax]
"""

import argparse
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import hlofarm

FEATURES, CLASSES, BATCH = 64, 10, 128


def initial_state(widths: Sequence[int] = (256, 256)) -> dict[str, Any]:
    random = np.random.default_rng(0)
    layers = [
        {"weights": random.standard_normal((rows, columns), "f") / rows**0.5, "bias": np.zeros(columns, "f")}
        for rows, columns in itertools.pairwise([FEATURES, *widths, CLASSES])
    ]
    zeros = jax.tree.map(np.zeros_like, layers)
    return {"layers": layers, "mean": zeros, "variance": zeros, "step": np.int32(0)}


def make_batch(step: int) -> tuple[Any, Any]:
    """Returns noisy points around one centre for each class, and their labels."""
    centres = np.random.default_rng(1).standard_normal((CLASSES, FEATURES), "f")
    random = np.random.default_rng([2, step])
    labels = random.integers(CLASSES, size=BATCH, dtype=np.int32)
    return centres[labels] + 2 * random.standard_normal((BATCH, FEATURES), "f"), labels


def loss_of(layers: Any, x: Any, labels: Any) -> Any:
    for layer in layers[:-1]:
        x = jax.nn.gelu(x @ layer["weights"] + layer["bias"])
    scores = jax.nn.log_softmax(x @ layers[-1]["weights"] + layers[-1]["bias"])
    return -jnp.take_along_axis(scores, labels[:, None], axis=1).mean()


def train_step(state: dict[str, Any], x: Any, labels: Any) -> tuple[dict[str, Any], Any]:
    loss, gradient = jax.value_and_grad(loss_of)(state["layers"], x, labels)
    step = state["step"] + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state["mean"], gradient)
    variance = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, state["variance"], gradient)
    rate = 1e-3 * jnp.sqrt(1 - 0.999**step) / (1 - 0.9**step)
    layers = jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-8), state["layers"], mean, variance)
    return {"layers": layers, "mean": mean, "variance": variance, "step": step}, loss


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small classifier with Adam.")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--jax", action="store_true", help="use jax.jit, for comparison")
    arguments = parser.parse_args()

    jit = jax.jit if arguments.jax else hlofarm.jit
    update = jit(train_step, donate_argnames="state")

    state = jax.tree.map(jnp.array, initial_state())
    for step in range(arguments.steps):
        state, loss = update(state, *make_batch(step))
        print(f"step {step:2} loss {loss:.6f}")


if __name__ == "__main__":
    main()
