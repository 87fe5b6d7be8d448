"""A Llama-style decoder in bf16, written in plain JAX: its loss, and greedy generation with a cache."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

Attention = Literal["xla", "cudnn"]
EPSILON = 1e-5
ROTARY_BASE = 10_000.0


@dataclass(frozen=True)
class Sizes:
    """The sizes of the model and of its text."""

    depth: int
    heads: int
    key_heads: int
    head: int
    hidden: int
    vocabulary: int
    batch: int
    length: int
    new_tokens: int


def make_weights(sizes: Sizes) -> dict[str, Any]:
    """Returns seeded weights. Those of the layers are stacked."""
    random = np.random.default_rng(0)
    width, narrow = sizes.heads * sizes.head, sizes.key_heads * sizes.head

    def draw(*shape: int, terms: int) -> Any:
        return jnp.asarray((random.random(shape, np.float32) - 0.5) * np.float32(3 / terms**0.5), jnp.bfloat16)

    matrices = {"query": (width, width), "key": (width, narrow), "value": (width, narrow), "mix": (width, width)}
    matrices |= {"gate": (width, sizes.hidden), "up": (width, sizes.hidden), "down": (sizes.hidden, width)}
    layers = {name: draw(sizes.depth, *shape, terms=shape[0]) for name, shape in matrices.items()}
    layers |= {name: 1 + draw(sizes.depth, width, terms=100) for name in ("attention_gain", "mlp_gain")}
    return {"embedding": draw(sizes.vocabulary, width, terms=width), "layers": layers}


def normalize(x: Any) -> Any:
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + EPSILON)).astype(x.dtype)


def rotate(x: Any, positions: Any) -> Any:
    half = x.shape[-1] // 2
    turns = positions[:, None, None] * ROTARY_BASE ** (-jnp.arange(half) / half)
    low, high = jnp.split(x.astype(jnp.float32), 2, -1)
    cos, sin = jnp.cos(turns), jnp.sin(turns)
    return jnp.concatenate([low * cos - high * sin, low * sin + high * cos], -1).astype(x.dtype)


def project(sizes: Sizes, layer: Any, x: Any, positions: Any) -> tuple[Any, Any, Any]:
    """Returns a layer's queries, keys and values."""
    scaled = normalize(x) * layer["attention_gain"]
    query, key, value = (
        (scaled @ layer[name]).reshape(*x.shape[:2], -1, sizes.head) for name in ("query", "key", "value")
    )
    return rotate(query, positions), rotate(key, positions), value


def finish_layer(layer: Any, x: Any, attended: Any) -> Any:
    x += attended.reshape(x.shape) @ layer["mix"]
    scaled = normalize(x) * layer["mlp_gain"]
    return x + (jax.nn.silu(scaled @ layer["gate"]) * (scaled @ layer["up"])) @ layer["down"]


def losses(sizes: Sizes, attention: Attention, weights: Any, text: Any) -> Any:
    """Returns the loss at each place of `text` but the last, which is only predicted."""

    def apply(x: Any, layer: Any) -> tuple[Any, None]:
        operands = project(sizes, layer, x, jnp.arange(x.shape[1]))
        attended = jax.nn.dot_product_attention(*operands, is_causal=True, implementation=attention)
        return finish_layer(layer, x, attended), None

    x, _ = jax.lax.scan(apply, weights["embedding"][text[:, :-1]], weights["layers"])
    logits = (normalize(x) @ weights["embedding"].T).astype(jnp.float32)
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), text[:, 1:, None], -1)[..., 0]


def gradient(sizes: Sizes, attention: Attention, weights: Any, text: Any) -> Any:
    return jax.grad(lambda weights: losses(sizes, attention, weights, text).mean())(weights)


def make_cache(sizes: Sizes) -> tuple[Any, Any]:
    """Returns seeded keys and values, as if all but the new tokens had been read."""
    shape = (2, sizes.depth, sizes.batch, sizes.length, sizes.key_heads, sizes.head)
    keys, values = np.random.default_rng(1).random(shape, np.float32) - 0.5
    return jnp.asarray(keys, jnp.bfloat16), jnp.asarray(values, jnp.bfloat16)


def generate(sizes: Sizes, attention: Attention, weights: Any, cache: Any, token: Any) -> tuple[Any, Any]:
    """Fills the end of the cache greedily. Returns the first step's logits, and the tokens."""

    def step(state: Any, position: Any) -> tuple[Any, Any]:
        def apply(x: Any, stacked: Any) -> tuple[Any, Any]:
            layer, past = stacked
            query, *new = project(sizes, layer, x, position[None])
            past = tuple(
                jax.lax.dynamic_update_slice_in_dim(*pair, position, 1) for pair in zip(past, new, strict=True)
            )
            lengths = jnp.full(sizes.batch, position + 1)
            attended = jax.nn.dot_product_attention(
                query, *past, key_value_seq_lengths=lengths, implementation=attention
            )
            return finish_layer(layer, x, attended), past

        cache, token = state
        x, cache = jax.lax.scan(apply, weights["embedding"][token[:, None]], (weights["layers"], cache))
        logits = normalize(x[:, 0]) @ weights["embedding"].T
        token = jnp.argmax(logits, -1)
        return (cache, token), (logits, token)

    _, (logits, tokens) = jax.lax.scan(step, (cache, token), jnp.arange(sizes.length - sizes.new_tokens, sizes.length))
    return logits[0], tokens
