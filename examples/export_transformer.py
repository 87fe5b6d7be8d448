"""Writes the demo's two models beside this script, as StableHLO text. It needs JAX.

Both are the same small decoder-only transformer whose weights are parameters. The edited copy has another
activation function.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp

LAYERS = 4
TOKENS = 64
WIDTH = 128
HEADS = 4
HIDDEN = 512
VOCABULARY = 1000

Activation = Callable[[jax.Array], jax.Array]


class Layer(NamedTuple):
    attention_scale: jax.Array
    query: jax.Array
    key: jax.Array
    value: jax.Array
    mix: jax.Array
    feed_forward_scale: jax.Array
    widen: jax.Array
    narrow: jax.Array


class Weights(NamedTuple):
    embedding: jax.Array
    positions: jax.Array
    layers: list[Layer]
    final_scale: jax.Array


def layer_norm(x: jax.Array, scale: jax.Array) -> jax.Array:
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5) * scale


def attend(x: jax.Array, layer: Layer) -> jax.Array:
    query, key, value = ((x @ matrix).reshape(TOKENS, HEADS, -1) for matrix in (layer.query, layer.key, layer.value))
    scores = jnp.einsum("qhd,khd->hqk", query, key) * (WIDTH // HEADS) ** -0.5
    probabilities = jax.nn.softmax(jnp.where(jnp.tri(TOKENS, dtype=bool), scores, -jnp.inf))
    return jnp.einsum("hqk,khd->qhd", probabilities, value).reshape(TOKENS, WIDTH) @ layer.mix


def apply_layer(x: jax.Array, layer: Layer, activation: Activation) -> jax.Array:
    x += attend(layer_norm(x, layer.attention_scale), layer)
    return x + activation(layer_norm(x, layer.feed_forward_scale) @ layer.widen) @ layer.narrow


def transformer(activation: Activation, tokens: jax.Array, weights: Weights) -> jax.Array:
    """Returns the logits of the next token at each position."""
    apply = jax.jit(apply_layer, static_argnames="activation")  # One function in the text keeps the file short.
    x = weights.embedding[tokens] + weights.positions
    for layer in weights.layers:
        x = apply(x, layer, activation)
    return layer_norm(x, weights.final_scale) @ weights.embedding.T


def export(name: str, activation: Activation) -> None:
    scale, square = jnp.zeros(WIDTH), jnp.zeros((WIDTH, WIDTH))
    layer = Layer(scale, square, square, square, square, scale, jnp.zeros((WIDTH, HIDDEN)), jnp.zeros((HIDDEN, WIDTH)))
    weights = Weights(jnp.zeros((VOCABULARY, WIDTH)), jnp.zeros((TOKENS, WIDTH)), [layer] * LAYERS, scale)
    lowered = jax.jit(transformer, static_argnums=0).lower(activation, jnp.zeros(TOKENS, jnp.int32), weights)
    Path(__file__).with_name(name).write_text(lowered.as_text())


if __name__ == "__main__":
    export("transformer.mlir", jax.nn.gelu)
    export("transformer_edited.mlir", jax.nn.silu)
