"""Search, sampling and integer algorithms."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax, random
from op_cases import Case

from program_cases.operands import KEY, floats, integers, program


def beam_search(prompts: Any, bigrams: Any) -> Any:
    beams, length = 5, 21

    def step(position: Any, state: Any) -> Any:
        tokens, scores = state
        logits = bigrams[tokens[:, position - 1]].at[jnp.arange(beams)[:, None], tokens].add(-1)
        scores, best = lax.top_k((scores[:, None] + jax.nn.log_softmax(logits)).ravel(), beams)
        return tokens[best // len(bigrams)].at[:, position].set(best % len(bigrams)), scores

    def search(prompt: Any) -> Any:
        return lax.fori_loop(1, length, step, (jnp.full((beams, length), prompt), -jnp.arange(float(beams))))[1]

    return jax.vmap(search)(prompts)


def nucleus_sampling(logits: Any, key: Any) -> Any:
    descending = jnp.sort(logits, descending=True)
    mass = jax.nn.softmax(descending.astype(jnp.float32)).cumsum(-1)
    cutoff = jnp.take_along_axis(descending, (mass < 0.9).sum(-1, keepdims=True), -1)
    tokens = random.categorical(key, jnp.where(logits < cutoff, -jnp.inf, logits).astype(jnp.float32))
    return cutoff, jnp.take_along_axis(logits, tokens[:, None], -1)


def group_by(keys: Any, values: Any) -> Any:
    groups = len(keys) // 4
    names, members, counts = jnp.unique(keys, return_inverse=True, return_counts=True, size=groups)
    (chosen,) = jnp.nonzero(jnp.isin(names, keys[:99]) | (counts > 5), size=groups // 2)
    return names[chosen], jax.ops.segment_sum(values, members, groups), jax.ops.segment_max(values, members, groups)


def shortest_paths(lengths: Any) -> Any:
    return lax.fori_loop(0, len(lengths), lambda k, best: jnp.minimum(best, best[:, k, None] + best[k]), lengths + 1)


def connected_components(image: Any) -> Any:
    def spread(labels: Any) -> Any:
        return jnp.where(image > 0.4, lax.reduce_window(labels, 0, lax.max, (3, 3), (1, 1), "SAME"), 0)

    start = jnp.arange(image.size).reshape(image.shape)
    return lax.while_loop(lambda pair: (pair[0] != pair[1]).any(), lambda p: (p[1], spread(p[1])), (-start, start))[1]


def hamming_search(codes: Any, queries: Any) -> Any:
    distances = lax.population_count(queries[:, None] ^ codes).sum(-1).astype(jnp.int32)
    return lax.top_k(-distances, 10)[0], jnp.packbits(distances < 100, axis=1)


def decision_forest(samples: Any, features: Any, thresholds: Any) -> Any:
    def predict(sample: Any, feature: Any, threshold: Any) -> Any:
        node = 1
        for _ in range(len(feature).bit_length() - 2):
            node = 2 * node + (sample[feature[node]] > threshold[node])
        return threshold[node]

    return jax.vmap(lambda sample: jax.vmap(predict, (None, 0, 0))(sample, features, thresholds).mean())(samples)


def cases(scale: int) -> list[Case]:
    side, edge = math.isqrt(scale), round(math.cbrt(scale))
    rows, word = 40009 * scale, 1 << 32
    return [
        program(beam_search, integers(7 * scale, below=2003), floats(2003, 2003, limit=4)),
        program(nucleus_sampling, floats(2 * scale, 32003, dtype="bfloat16", limit=4), KEY),
        program(group_by, integers(rows, below=rows // 5, dtype="int64"), integers(rows, below=1000)),
        program(shortest_paths, integers(331 * edge, 331 * edge, below=1000, dtype="int16")),
        program(connected_components, floats(301 * side, 277 * side)),
        program(
            hamming_search, *(integers(count, 7, below=word, dtype="uint32") for count in (10007 * side, 67 * side))
        ),
        program(decision_forest, floats(3001 * scale, 23), integers(51, 256, below=23), floats(51, 256)),
    ]
