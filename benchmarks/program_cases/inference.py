"""Statistics and probabilistic models."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax, random
from jax.scipy import linalg, special, stats
from op_cases import Case

from program_cases.operands import KEY, floats, program


def kalman_smoother(observations: Any, drift: Any, sensor: Any) -> Any:
    identity = jnp.eye(len(drift), dtype=drift.dtype)
    dynamics = 0.9 * identity + 0.05 * drift

    def predict(mean: Any, covariance: Any) -> tuple[Any, Any]:
        return dynamics @ mean, dynamics @ covariance @ dynamics.T + 0.1 * identity

    def forward(state: Any, observed: Any) -> Any:
        mean, covariance = predict(*state)
        noise = jnp.diag(1 + observed**2)
        gain = linalg.cho_solve(linalg.cho_factor(sensor @ covariance @ sensor.T + noise), sensor @ covariance).T
        state = mean + gain @ (observed - sensor @ mean), (identity - gain @ sensor) @ covariance
        return state, state

    def backward(later: Any, filtered: Any) -> Any:
        mean, covariance = predict(*filtered)
        gain = jnp.linalg.solve(covariance, dynamics @ filtered[1]).T
        state = filtered[0] + gain @ (later[0] - mean), filtered[1] + gain @ (later[1] - covariance) @ gain.T
        return state, state[0]

    last, filtered = lax.scan(forward, (identity[0], identity), observations)
    return lax.scan(backward, last, filtered, reverse=True)[1]


def kalman_batch(observations: Any, drift: Any, sensor: Any) -> Any:
    return jax.vmap(kalman_smoother, (0, None, None))(observations, drift, sensor)


def hmm_posterior(emissions: Any, logits: Any) -> Any:
    transitions = jax.nn.log_softmax(logits)

    def forward(alpha: Any, emitted: Any) -> Any:
        return (special.logsumexp(alpha[:, None] + transitions, 0) + emitted,) * 2

    def backward(beta: Any, emitted: Any) -> Any:
        return special.logsumexp(transitions + emitted + beta, 1), beta

    def posterior(sequence: Any) -> Any:
        start = jnp.zeros(len(logits))
        alphas = lax.scan(forward, start, sequence)[1]
        return jax.nn.softmax(alphas + lax.scan(backward, start, sequence, reverse=True)[1])

    return jax.vmap(posterior)(emissions)


def viterbi(emissions: Any, transitions: Any) -> Any:
    def forward(best: Any, emitted: Any) -> Any:
        scores = best[:, None] + transitions
        return scores.max(0) + emitted, scores.argmax(0)

    def decode(sequence: Any) -> Any:
        best, sources = lax.scan(forward, sequence[0], sequence[1:])
        return lax.scan(lambda state, source: (source[state], state), best.argmax(), sources, reverse=True)[1]

    return jax.vmap(decode)(emissions)


def sinkhorn_grad(sources: Any, targets: Any) -> Any:
    def transport(points: Any) -> Any:
        cost = jnp.square(points[:, None] - targets).sum(-1) / 0.1

        def step(potentials: Any, _: None) -> Any:
            rows = -special.logsumexp(potentials[1] - cost, 1)
            return (rows, -special.logsumexp(rows[:, None] - cost, 0)), None

        rows, columns = lax.scan(step, (jnp.zeros(len(points)), jnp.zeros(len(targets))), length=7)[0]
        return (jnp.exp(rows[:, None] + columns - cost) * cost).sum()

    return jax.value_and_grad(transport)(sources)


def k_means(points: Any) -> Any:
    clusters = 37

    def step(centres: Any, _: None) -> Any:
        distances = jnp.linalg.norm(points[:, None] - centres, axis=-1)
        nearest = distances.argmin(1)
        counts = jnp.bincount(nearest, length=clusters)
        return jax.ops.segment_sum(points, nearest, clusters) / counts[:, None], distances.min(1).mean()

    return lax.scan(step, points[:clusters], length=4)[1]


def gaussian_mixture(points: Any, weights: Any) -> Any:
    def step(_: Any, shares: Any) -> Any:
        totals = shares.sum(0)
        means = shares.T @ points / totals[:, None]
        centred = points[:, None] - means
        covariances = jnp.einsum("nk,nki,nkj->kij", shares, centred, centred) / totals[:, None, None]
        densities = jax.vmap(stats.multivariate_normal.logpdf, (None, 0, 0), 1)(points, means, covariances)
        return jax.nn.softmax(densities + jnp.log(totals))

    return lax.fori_loop(0, 3, step, jax.nn.softmax(3 * weights))


def pca(samples: Any) -> Any:
    centred = (samples - samples.mean(0)) * 0.95 ** jnp.arange(samples.shape[1])
    left, values, right = jnp.linalg.svd(centred, full_matrices=False)
    variances, axes = jnp.linalg.eigh(jnp.cov(centred, rowvar=False))
    return (left[:, :9] * values[:9]) @ right[:9], variances, jnp.abs(centred @ axes[:, -9:])


def particle_filter(particles: Any, observations: Any, key: Any) -> Any:
    count = len(particles)

    def step(particles: Any, given: Any) -> Any:
        observed, (moving, resampling) = given[0], random.split(given[1])
        particles = 0.9 * particles + jnp.sin(particles[:, ::-1]) + 0.3 * random.normal(moving, particles.shape)
        weights = jax.nn.softmax(stats.norm.logpdf(observed, particles).sum(1))
        marks = (jnp.arange(count) + random.uniform(resampling)) / count
        return particles[jnp.searchsorted(weights.cumsum(), marks)], weights @ particles

    return lax.scan(step, particles, (observations, random.split(key, len(observations))))[1]


def bootstrap(samples: Any, key: Any) -> Any:
    def estimate(key: Any) -> Any:
        return jnp.median(random.choice(key, samples, (len(samples),)), axis=0)

    medians = jax.vmap(estimate)(random.split(key, 21))
    return jnp.quantile(medians, jnp.array([0.05, 0.5, 0.95]), axis=0), jnp.nanpercentile(samples, 75, axis=0)


def random_draws(logits: Any, key: Any) -> Any:
    keys = random.split(key, 4)
    shuffled = random.permutation(keys[0], logits)
    rates = random.gamma(keys[1], jnp.exp(shuffled[:, 0]))
    counts = random.poisson(keys[2], 8 * rates)
    classes = random.categorical(keys[3], shuffled)
    return shuffled, rates.mean(), counts.mean(), classes.mean()


def cases(scale: int) -> list[Case]:
    side = math.isqrt(scale)
    return [
        program(kalman_smoother, *(floats(*shape, dtype="float64") for shape in ((501, 2), (4, 4), (2, 4)))),
        program(kalman_batch, floats(67 * scale, 51, 3), floats(6, 6), floats(3, 6)),
        program(hmm_posterior, floats(7 * scale, 201, 47), floats(47, 47)),
        program(viterbi, floats(7 * scale, 301, 61), floats(61, 61)),
        program(sinkhorn_grad, floats(401 * side, 3), floats(353 * side, 3)),
        program(k_means, floats(10007 * scale, 19)),
        program(gaussian_mixture, floats(5003 * scale, 7), floats(5003 * scale, 11)),
        program(pca, floats(2003 * side, 97, dtype="float64")),
        program(particle_filter, floats(5003 * scale, 3, dtype="float64"), floats(11, 3, dtype="float64"), KEY),
        program(bootstrap, floats(501 * scale, 5), KEY),
        program(random_draws, floats(5003 * scale, 33), KEY),
    ]
