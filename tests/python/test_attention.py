"""Attention as JAX programs spell it. Each must run as the attention ops, and agree with JAX."""

import json
import math
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlofarm
from hlofarm._program import PROGRAM

BATCH, LENGTH, HEADS, FEATURES = 4, 40, 4, 16
LENGTHS = np.array([40, 25, 0, 7], "i")
VALID = np.arange(LENGTH) < LENGTHS[:, None]


def random(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape, "f"))


def inspected(compiled, folder):
    compiled.save(folder / "model.hfx")
    return json.loads(subprocess.check_output([PROGRAM, "inspect", folder / "model.hfx", "--json"]))


def attention_ops(summary):
    """Returns the ratio of the calls of attention to those of its gradient, in lowest terms."""
    calls = [
        sum(computation["count"] for computation in summary["computations"] if op in computation["ops"])
        for op in ("attention", "attention-gradient")
    ]
    return tuple(count // max(math.gcd(*calls), 1) for count in calls)


def with_gradient(f):
    def both(*arguments):
        out, backward = jax.vjp(f, *arguments)
        return out, backward(jnp.sin(out))

    return both


def check(f, arguments, ops, folder, tolerance=2e-4):
    compiled = hlofarm.jit(f).lower(*arguments).compile()
    assert attention_ops(inspected(compiled, folder)) == ops
    results = (jax.tree.leaves(run(*arguments)) for run in (compiled, jax.jit(f)))
    for ours, theirs in zip(*results, strict=True):
        expected = np.asarray(theirs, "d")
        np.testing.assert_allclose(np.asarray(ours, "d"), expected, atol=tolerance * np.abs(expected).max())


def scores_of(q, k):
    return jnp.einsum("bqhd,bkhd->bhqk", q / FEATURES**0.5, jnp.repeat(k, 2, 2))


def mix(weights, v):
    return jnp.einsum("bhqk,bkhd->bqhd", weights, jnp.repeat(v, 2, 2))


def causal(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def window_and_lengths(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, key_value_seq_lengths=LENGTHS, local_window_size=(9, 2))


def learned_bias(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, bias=jnp.einsum("qhd,kd->hqk", q[0], v[0, :, 0])[None] / FEATURES)


def added_mask_and_dropout(q, k, v):
    mask = (VALID[:, None, None] & np.tri(LENGTH, dtype=bool)).astype("f")
    weights = jax.nn.softmax(scores_of(q, k) + jnp.where(mask > 0, 0, jnp.finfo("f").min))
    return mix(jnp.where(jax.random.bernoulli(jax.random.key(1), 0.8, weights.shape), weights / 0.8, 0), v)


def soft_cap_and_where(q, k, v):
    return mix(jax.nn.softmax(3 * jnp.tanh(scores_of(q, k) / 3), where=VALID[:, None, None]), v)


def by_logsumexp(q, k, v):
    scores = scores_of(q, k) + np.triu(np.full((LENGTH, LENGTH), -np.inf, "f"), 1)
    return mix(jnp.exp(scores - jax.nn.logsumexp(scores, -1, keepdims=True)), v)


def normalized_last(q, k, v):
    scores = scores_of(q, k)
    exponentials = jnp.exp(scores - scores.max(-1, keepdims=True))
    return mix(exponentials, v) / exponentials.sum(-1).mT[..., None]


def sink(q, k, v):
    sinks = jnp.broadcast_to(q[0, 0, :, :1, None], (BATCH, HEADS, LENGTH, 1))
    scores = jnp.where(VALID[:, None, None], scores_of(q, k), -jnp.inf)
    return mix(jax.nn.softmax(jnp.concatenate([scores, sinks], -1))[..., :-1], v)


def operands(key_heads=HEADS // 2):
    return [random(BATCH, LENGTH, heads, FEATURES, seed=i) for i, heads in enumerate((HEADS, key_heads, key_heads))]


@pytest.mark.parametrize(
    "attend",
    [window_and_lengths, learned_bias, added_mask_and_dropout, soft_cap_and_where, by_logsumexp, normalized_last, sink],
)
def test_each_spelling_and_its_gradient_are_one_op_each(target, attend, tmp_path):
    check(with_gradient(attend), operands(), (1, 1), tmp_path)


def test_attention_in_bf16(target, tmp_path):
    check(with_gradient(causal), [x.astype(jnp.bfloat16) for x in operands()], (1, 1), tmp_path, tolerance=0.03)


def test_weights_that_are_returned_stay_right(target, tmp_path):
    def attend(q, k, v):
        weights = jax.nn.softmax(scores_of(q, k))
        return mix(weights, v), weights

    check(attend, operands(), (0, 0), tmp_path)


def stack_of_layers(wrap, unroll=1):
    def layer(x, gains):
        return x + causal(*(jnp.tanh(x * gain) for gain in gains)), None

    return with_gradient(lambda x, gains: jax.lax.scan(wrap(layer), x, gains, unroll=unroll)[0])


@pytest.mark.parametrize(
    ("wrap", "ops"),
    [
        (lambda layer: layer, (1, 1)),
        (jax.checkpoint, (2, 1)),
        (lambda layer: jax.checkpoint(layer, policy=jax.checkpoint_policies.dots_saveable), (1, 1)),
        (lambda layer: lambda x, gains: jax.lax.scan(layer, x, jnp.stack([gains, -gains])), (1, 1)),
    ],
    ids=["plain", "checkpoint", "saved dots", "nested"],
)
def test_attention_under_scan(target, wrap, ops, tmp_path):
    check(stack_of_layers(wrap), (operands()[0], random(2, 3, FEATURES)), ops, tmp_path)


def test_attention_under_an_unrolled_scan(target, tmp_path):
    check(stack_of_layers(lambda layer: layer, unroll=2), (operands()[0], random(4, 3, FEATURES)), (1, 1), tmp_path)


def test_a_step_of_decoding(target, tmp_path):
    def step(q, k, v, position):
        return jax.nn.dot_product_attention(q[:, :1], k, v, key_value_seq_lengths=jnp.full(BATCH, position))

    check(step, (*operands(), np.int32(11)), (1, 0), tmp_path)


def test_a_gradient_s_memory_is_linear_in_the_length(tmp_path):
    def peak_bytes(length):
        x = jax.ShapeDtypeStruct((1, length, HEADS, FEATURES), "f")
        compiled = hlofarm.jit(stack_of_layers(lambda layer: layer)).lower(x, random(2, 3, FEATURES)).compile()
        return inspected(compiled, tmp_path)["peak_bytes"]

    assert peak_bytes(32768) < 4.1 * peak_bytes(8192)
