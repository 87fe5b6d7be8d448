"""Audio, spectral methods and sequences."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy import fft, signal
from op_cases import Case

from program_cases.operands import floats, integers, program


def mel_cepstrum(audio: Any) -> Any:
    spectra = signal.stft(audio[:, 1:] - 0.97 * audio[:, :-1], nperseg=400, noverlap=240, nfft=512)[2]
    filters = jnp.maximum(1 - jnp.abs(jnp.log1p(jnp.arange(257) / 20) * 15 - jnp.arange(40)[:, None]), 0)
    return fft.dct(jnp.log(filters @ jnp.abs(spectra) ** 2 + 1e-6), axis=1, norm="ortho")[:, :13]


def fourier_operator_grad(fields: Any, mixers: Any, bypass: Any) -> Any:
    def loss(weights: Any) -> Any:
        hidden = fields
        for mixer in weights[0]:
            spectrum = jnp.fft.rfft2(hidden, axes=(1, 2))
            modes = jnp.einsum("bxyi,xyio->bxyo", spectrum[:, :9, :9], mixer)
            filtered = jnp.fft.irfft2(jnp.zeros_like(spectrum).at[:, :9, :9].set(modes), hidden.shape[1:3], (1, 2))
            hidden = jax.nn.gelu(filtered + hidden @ weights[1])
        return jnp.square(hidden - fields).mean()

    return jax.grad(loss)((mixers, bypass))


def ctc_grad(logits: Any, labels: Any) -> Any:
    impossible = -1e4

    def loss(logits: Any, labels: Any) -> Any:
        states = jnp.zeros(2 * len(labels) + 1, labels.dtype).at[1::2].set(labels + 1)
        may_skip = states != jnp.roll(states, 2)

        def step(alpha: Any, emitted: Any) -> Any:
            padded = jnp.pad(alpha, (2, 0), constant_values=impossible)
            skipped = jnp.where(may_skip, padded[:-2], impossible)
            return jnp.logaddexp(jnp.logaddexp(alpha, padded[1:-1]), skipped) + emitted[states], None

        start = jnp.full(len(states), impossible).at[0].set(0)
        return -jax.nn.logsumexp(lax.scan(step, start, jax.nn.log_softmax(logits))[0][-2:])

    return jax.vmap(jax.grad(loss))(logits, labels)


def edit_distance(firsts: Any, seconds: Any) -> Any:
    def distance(first: Any, second: Any) -> Any:
        columns = jnp.arange(len(second) + 1)

        def next_row(row: Any, letter: Any) -> Any:
            row = jnp.append(row[0] + 1, jnp.minimum(row[1:] + 1, row[:-1] + (second != letter)))
            return lax.cummin(row - columns) + columns, None

        return lax.scan(next_row, columns, first)[0][-1]

    return jax.vmap(distance)(firsts, seconds)


def recursive_filters(audio: Any, taps: Any) -> Any:
    def biquad(state: Any, sample: Any) -> Any:
        output = taps[0] * sample + state[0]
        return jnp.stack([taps[1] * sample - taps[3] * output + state[1], taps[2] * sample - taps[4] * output]), output

    def decimate(channel: Any) -> Any:
        return jnp.convolve(lax.scan(biquad, jnp.zeros(2), channel)[1], jnp.hanning(31), "same")[::3]

    return jax.vmap(decimate)(audio)


def cases(scale: int) -> list[Case]:
    mixers = floats(2, 9, 9, 20, 20, dtype="complex64", limit=0.2)
    return [
        program(mel_cepstrum, floats(9 * scale, 48001)),
        program(fourier_operator_grad, floats(3 * scale, 45, 51, 20), mixers, floats(20, 20, limit=0.3)),
        program(ctc_grad, floats(17 * scale, 201, 29), integers(17 * scale, 41, below=28)),
        program(edit_distance, *(integers(201 * scale, length, below=4, dtype="uint8") for length in (101, 117))),
        program(recursive_filters, floats(7 * scale, 20011), floats(5, limit=0.4)),
    ]
