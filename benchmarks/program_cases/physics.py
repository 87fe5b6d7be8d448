"""Simulations on lattices and of particles."""

import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax, random
from op_cases import Case

from program_cases.operands import KEY, floats, integers, program


def lattice_boltzmann(noise: Any) -> Any:
    shifts = list(itertools.product((-1, 0, 1), repeat=2))
    velocities = jnp.array(shifts, noise.dtype)
    weights = 4 / 9 / 4 ** jnp.abs(velocities).sum(1)
    solid = noise[..., :1] > 0.9

    def step(_: Any, flows: Any) -> Any:
        density = flows.sum(-1, keepdims=True)
        velocity = flows @ velocities / density
        along = 3 * velocity @ velocities.T
        balance = weights * density * (1 + along + along**2 / 2 - 1.5 * jnp.square(velocity).sum(-1, keepdims=True))
        flows = jnp.where(solid, flows[..., ::-1], flows + 1.2 * (balance - flows))
        return jnp.stack([jnp.roll(flows[..., i], shift, (0, 1)) for i, shift in enumerate(shifts)], -1)

    return lax.fori_loop(0, 5, step, weights * (1 + 0.1 * noise))


def ising(bits: Any, key: Any) -> Any:
    colours = jnp.indices(bits.shape).sum(0) % 2

    def step(spins: Any, turn: Any) -> Any:
        energies = spins * sum(jnp.roll(spins, shift, axis) for shift in (-1, 1) for axis in (0, 1))
        flips = random.uniform(random.fold_in(key, turn), spins.shape) < jnp.exp(-0.8 * energies)
        return jnp.where(flips & (colours == turn % 2), -spins, spins), energies.mean()

    return lax.scan(step, 2 * bits - 1, jnp.arange(6))[1]


def quantum_circuit(amplitudes: Any, angles: Any) -> Any:
    qubits = len(angles)
    state = amplitudes.reshape((2,) * qubits)
    controlled_not = jnp.eye(4, dtype=state.dtype)[jnp.array([0, 1, 3, 2])].reshape(2, 2, 2, 2)
    for qubit, angle in enumerate(angles):
        cosine, sine = jnp.cos(angle), -1j * jnp.sin(angle)
        state = jnp.moveaxis(jnp.tensordot(jnp.array([[cosine, sine], [sine, cosine]]), state, (1, qubit)), 0, qubit)
    for qubit in range(0, qubits, 2):
        pair = qubit, (qubit + 5) % qubits
        state = jnp.moveaxis(jnp.tensordot(controlled_not, state, ((2, 3), pair)), (0, 1), pair)
    return state.ravel(), jnp.square(jnp.abs(state)).sum(tuple(range(1, qubits, 2))).ravel()


def particle_in_cell(positions: Any, velocities: Any) -> Any:
    cells = 48

    def step(_: Any, state: Any) -> Any:
        positions, velocities = state
        fraction, cell = jnp.modf(positions % 1 * cells)
        corners = [
            (tuple(((cell.astype(int) + corner) % cells).T), jnp.where(corner, fraction, 1 - fraction).prod(1))
            for corner in map(jnp.array, itertools.product((0, 1), repeat=2))
        ]
        charge = functools.reduce(lambda grid, at: grid.at[at[0]].add(at[1]), corners, jnp.zeros((cells, cells)))
        waves = jnp.fft.fftfreq(cells) ** 2
        potential = jnp.fft.ifft2(jnp.fft.fft2(charge) / (waves[:, None] + waves + 0.01)).real
        field = jnp.stack(jnp.gradient(potential), -1) / len(positions)
        velocities += sum(field[place] * share[:, None] for place, share in corners)
        return positions + 0.01 * velocities, velocities

    return lax.fori_loop(0, 3, step, (positions, velocities))


def neighbour_forces(positions: Any, neighbours: Any) -> Any:
    def energy(positions: Any) -> Any:
        offsets = positions[neighbours] - positions[:, None]
        squares = jnp.square(offsets - jnp.round(offsets)).sum(-1) + 0.5
        return jnp.where(squares < 2, squares**-6 - squares**-3, 0).sum()

    return jax.value_and_grad(energy)(positions)


def wave_equation(speeds: Any, pulse: Any) -> Any:
    def step(fields: Any, source: Any) -> Any:
        before, now = fields
        curvature = sum(jnp.diff(now, 2, axis, prepend=0.0, append=0.0) for axis in range(3))
        after = (2 * now - before + 0.1 * speeds**2 * curvature).at[5, 5, 5].add(source)
        return (now, after), after[4, ::2, ::2]

    return lax.scan(step, (speeds, speeds), pulse)[1]


def cases(scale: int) -> list[Case]:
    side, edge = math.isqrt(scale), round(math.cbrt(scale))
    qubits, atoms = 16 + scale.bit_length(), 10007 * scale
    return [
        program(lattice_boltzmann, floats(251 * side, 151 * side, 9)),
        program(ising, integers(502 * side, 502 * side, below=2, dtype="int8"), KEY),
        program(quantum_circuit, floats(1 << qubits, dtype="complex64"), floats(qubits)),
        program(particle_in_cell, floats(5 * atoms, 2), floats(5 * atoms, 2)),
        program(neighbour_forces, floats(atoms, 3, dtype="float64"), integers(atoms, 43, below=atoms)),
        program(wave_equation, floats(67 * edge, 59 * edge, 71 * edge), floats(15)),
    ]
