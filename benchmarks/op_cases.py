"""The programs that ops.py times: each op of the op table as JAX writes it, over types and shapes."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy import linalg, special

Function = Callable[..., Any]

FLOATS = ("float32", "bfloat16", "float64")
INEXACT = (*FLOATS, "complex64")
INTEGERS = ("int32", "uint8")
NUMBERS = (*FLOATS, *INTEGERS)
WIDTHS = ("float32", "bfloat16", "int8", "float64")
LAPACK = ("float32", "float64", "complex64")


@dataclass(frozen=True)
class Operand:
    """An array of uniform random numbers."""

    shape: tuple[int, ...]
    dtype: str
    low: float = 0.1
    high: float = 0.9


@dataclass(frozen=True)
class Case:
    """One row of the sweep."""

    op: str
    function: Function
    operands: tuple[Operand, ...]
    # How many leading results are unique, and so can be compared. Eigenvectors, for example, are not.
    unique_results: int | None = None

    @property
    def name(self) -> str:
        first = self.operands[0]
        return f"{self.op} {first.dtype}[{'x'.join(map(str, first.shape))}]"


def numbers(shape: tuple[int, ...], dtype: str) -> Operand:
    return Operand(shape, dtype, 1, 100) if "int" in dtype else Operand(shape, dtype)


def elementwise(count: int) -> Iterator[Case]:
    unary = {
        INEXACT: "abs acos asin asinh atan atanh cos cosh exp expm1 log log1p logistic neg rsqrt sign sin sinh sqrt "
        "tan tanh",
        FLOATS: "bessel_i1e cbrt ceil digamma erf erfc erf_inv floor is_finite lgamma round",
        INTEGERS: "bitwise_not clz population_count",
        ("complex64",): "real imag",
    }
    binary = {
        (*INEXACT, *INTEGERS): "add div eq mul sub",
        NUMBERS: "max min rem",
        FLOATS: "atan2 nextafter pow",
        INTEGERS: "bitwise_and bitwise_or bitwise_xor shift_left shift_right_arithmetic shift_right_logical",
    }
    rows: list[tuple[str, Function, int, tuple[str, ...]]] = [
        ("acosh", lambda x: lax.acosh(x + 1), 1, FLOATS),
        ("bitcast", lambda x: lax.bitcast_convert_type(x, jnp.uint8), 1, ("float32",)),
        ("clamp", lambda x, y: lax.clamp(x * x, y, x), 2, FLOATS),
        ("complex", lax.complex, 2, ("float32", "float64")),
        ("convert", lambda x: x.astype(jnp.float16), 1, NUMBERS),
        ("polygamma", lambda x: special.polygamma(2, x), 1, ("float32",)),
        ("reduce_precision", lambda x: lax.reduce_precision(x, 5, 4), 1, FLOATS),
        ("select", lambda x, y: jnp.where(x > y, x * x, y), 2, NUMBERS),
        ("zeta", lambda x, y: special.zeta(x + 2, y), 2, ("float32",)),
    ]
    for arity, table in ((1, unary), (2, binary)):
        rows += [(op, getattr(lax, op), arity, dtypes) for dtypes, ops in table.items() for op in ops.split()]
    for op, function, arity, dtypes in rows:
        for dtype in dtypes:
            yield Case(op, function, (numbers((count,), dtype),) * arity)


def along_axes(count: int) -> Iterator[Case]:
    """Ops along either axis of a matrix that is square, tall or wide."""
    side = math.isqrt(count)
    shapes = ((side, side), (count // 4, 4), (4, count // 4))
    rows: list[tuple[str, Function, tuple[str, ...]]] = [
        ("sum", lambda x, axis: x.sum(axis), ("float32", "bfloat16", "int32")),
        ("max", lambda x, axis: x.max(axis), ("float32", "uint8")),
        ("argmax", lambda x, axis: x.argmax(axis), ("float32",)),
        ("softmax", lambda x, axis: jax.nn.softmax(x, axis), ("float32",)),
        ("cumsum", lambda x, axis: lax.cumsum(x, axis), ("float32", "int32")),
        ("cummax", lambda x, axis: lax.cummax(x, axis, reverse=True), ("float32",)),
        ("sort", lambda x, axis: jnp.sort(x, axis), ("float32", "int32")),
        ("argsort", lambda x, axis: jnp.argsort(x, axis), ("float32", "bfloat16")),
        ("reverse", lambda x, axis: jnp.flip(x, axis), ("float32", "int8")),
        ("concatenate", lambda x, axis: jnp.concatenate([x, x + x], axis), ("float32", "int8")),
        ("slice", lambda x, axis: lax.slice_in_dim(x, 1, None, 2, axis), ("float32", "int8")),
        ("roll", lambda x, axis: jnp.roll(x, jnp.argmax(x[:2, :2]), axis), ("float32",)),
        ("repeat", lambda x, axis: jnp.repeat(x, 2, axis), ("float32",)),
        ("fft", lambda x, axis: jnp.fft.fft(x, axis=axis), ("complex64",)),
        ("rfft", lambda x, axis: jnp.fft.rfft(x, axis=axis), ("float32", "float64")),
    ]
    for (op, function, dtypes), shape, axis in itertools.product(rows, shapes, (0, 1)):
        for dtype in dtypes:
            yield Case(f"{op}(axis={axis})", functools.partial(function, axis=axis), (numbers(shape, dtype),))
    for shape in shapes:
        for dtype in WIDTHS:
            yield Case("transpose", jnp.transpose, (numbers(shape, dtype),))
        x = (numbers(shape, "float32"),)
        yield Case("pad", lambda x: jnp.pad(x, 1), x)
        yield Case("stencil", lambda x: x.at[1:-1, 1:-1].set(x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:]), x)
        yield Case("window", lambda x: lax.reduce_window(x, 0.0, lax.add, (3, 3), (1, 1), "SAME"), x)
        yield Case("max_pool_grad", jax.grad(lambda x: jnp.square(max_pool(x)).sum()), x)
        for k in (2, 100):
            if k <= shape[1]:
                yield Case(f"top_k({k})", functools.partial(lax.top_k, k=k), x)
                yield Case(f"approx_max_k({k})", functools.partial(lax.approx_max_k, k=k), x, unique_results=0)
    yield Case("sort", jnp.sort, (numbers((count,), "float32"),))
    yield Case("lexsort", lambda x, y: jnp.lexsort((x, y)), (numbers((count,), "int32"),) * 2)
    yield Case("fft2", jnp.fft.fft2, (numbers((side, side), "complex64"),))
    yield Case("irfft", jnp.fft.irfft, (numbers((count // 1024, 501), "complex64"),))
    yield Case("fft", jnp.fft.fft, (numbers((count // 1024, 1009), "complex64"),))


def max_pool(x: Any) -> Any:
    return lax.reduce_window(x, -jnp.inf, lax.max, (2, 2), (2, 2), "VALID")


def scatter(method: str, bins: int, updates: Any, places: Any) -> Any:
    return getattr(jnp.ones((bins, updates.shape[1]), updates.dtype).at[places], method)(updates)


def indexing(count: int) -> Iterator[Case]:
    for width, bins in itertools.product((1, 64), (64, count // 64)):
        rows = count // width
        places = Operand((rows,), "int32", 0, bins)
        yield Case(f"gather({width})", lambda x, i: x[i], (numbers((bins, width), "float32"), places))
        for method, dtype in itertools.product(("add", "max", "multiply"), ("float32", "float64", "int8")):
            updates = Operand((rows, width), dtype, 1, 1.00001) if method == "multiply" else None
            operands = (updates or numbers((rows, width), dtype), places)
            yield Case(f"scatter_{method}({bins})", functools.partial(scatter, method, bins), operands)
    sought = (numbers((count // 16,), "float32"),)
    yield Case("searchsorted", lambda x: jnp.searchsorted(jnp.linspace(0, 1, 4097, dtype=x.dtype), x), sought)
    for op in ("uniform", "normal"):
        draw = functools.partial(getattr(jax.random, op), shape=(count,), dtype=jnp.float32)
        yield Case(op, draw, (Operand((2,), "uint32", 0, 1000),))


def contractions(count: int) -> Iterator[Case]:
    side = math.isqrt(count) // 2
    # Each is the batch, m, k and n.
    sizes = [(1, side, side, side), (1, 1, 2 * side, 2 * side), (1, 8, count // 8, 8), (1, count // 16, 16, 16)]
    sizes += [(count // 16, 3, 3, 3), (count // 1024, 24, 24, 24)]
    for (batch, m, k, n), dtype in itertools.product(sizes, (*INEXACT, "int8", "int32")):
        sums = "int32" if "int" in dtype else dtype
        function = functools.partial(jnp.matmul, preferred_element_type=sums)
        yield Case("dot", function, (numbers((batch, m, k), dtype), numbers((batch, k, n), dtype)))
    for features, outputs, groups in ((1, 1, 1), (3, 3, 1), (3, 32, 1), (64, 64, 1), (64, 64, 64)):
        convolve = functools.partial(
            lax.conv_general_dilated,
            window_strides=(1, 1),
            padding="SAME",
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=groups,
        )
        image = numbers((max(count // (16384 * outputs), 1), 64, 64, features), "float32")
        operands = (image, numbers((3, 3, features // groups, outputs), "float32"))
        yield Case(f"convolution({groups})", convolve, operands)
        loss = functools.partial(lambda f, x, w: jnp.square(f(x, w)).sum(), convolve)
        yield Case(f"convolution_grad({groups})", jax.grad(loss, (0, 1)), operands)


def dominant(x: Any) -> Any:
    """Returns a Hermitian matrix that is positive definite and well conditioned."""
    side = x.shape[-1]
    return (x + x.mT.conj()) / side + 4 * jnp.eye(side, dtype=x.dtype)


def linear_algebra(count: int) -> Iterator[Case]:
    rows: list[tuple[str, Function, int | None]] = [
        ("cholesky", lambda x: lax.linalg.cholesky(dominant(x), symmetrize_input=False), None),
        ("lu", lambda x: lax.linalg.lu(dominant(x)), None),
        ("solve", lambda x: jnp.linalg.solve(dominant(x), x[..., :2]), None),
        ("triangular_solve", lambda x: linalg.solve_triangular(dominant(x), x), None),
        ("qr", lambda x: jnp.linalg.qr(dominant(x)), None),
        ("eigh", jnp.linalg.eigh, 1),
        ("svd", lambda x: (lambda u, s, vh: (s, u, vh))(*jnp.linalg.svd(x, full_matrices=False)), 1),
        ("tridiagonal", lax.linalg.tridiagonal, 0),
    ]
    largest = 2048 if count > 1 << 22 else 512
    shapes = [(max(min(count, 1 << 22) // (16 * side**2), 1), side, side) for side in (3, 16, 64, largest)]
    shapes.append((count >> 18, 256, 256))
    for (op, function, unique), shape, dtype in itertools.product(rows, shapes, LAPACK):
        yield Case(op, function, (Operand(shape, dtype, -1, 1),), unique)
    # The methods that iterate change with the size, and on a CPU the largest takes seconds.
    more = {(1, side, side) for side in (32, 100, 2048)} - set(shapes)
    more |= {(12, 200, 200)} | {(count >> 14, side, side) for side in (24, 32, 48)}
    for (op, function, unique), shape in itertools.product(rows, sorted(more)):
        if op in ("eigh", "svd"):
            yield Case(op, function, (Operand(shape, "float32", -1, 1),), unique)
    for batch, length in ((1, count // 16), (count // 1024, 64)):
        operands = (numbers((batch, length), "float32"),)
        yield Case("tridiagonal_solve", solve_tridiagonal, operands)


def solve_tridiagonal(x: Any) -> Any:
    return lax.linalg.tridiagonal_solve(x.at[:, 0].set(0), x + 2, x.at[:, -1].set(0), x[..., None])


def recurrence(steps: Any) -> Any:
    def step(state: Any, x: Any) -> tuple[Any, Any]:
        return (jnp.tanh(0.5 * state + x),) * 2

    return lax.scan(step, steps[0], steps)[1]


def collatz(start: Any) -> Any:
    def step(state: tuple[Any, Any]) -> tuple[Any, Any]:
        n, steps = state
        return lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

    return lax.while_loop(lambda state: state[0] > 1, step, (start, jnp.int32(0)))[1]


def loops(count: int) -> Iterator[Case]:
    for width in (1, 16, 1024):
        yield Case("scan", recurrence, (numbers((1024, width), "float32"),))
        yield Case("scan_grad", jax.grad(lambda x: recurrence(x).sum()), (numbers((1024, width), "float32"),))
    yield Case("while_in_map", functools.partial(lax.map, collatz), (Operand((256,), "int32", 1, 10000),))
    yield Case("while_in_vmap", jax.vmap(collatz), (Operand((count // 64,), "int32", 1, 10000),))


def all_cases(count: int) -> list[Case]:
    """Returns the cases, whose arrays mostly have about `count` elements."""
    families = (elementwise, along_axes, indexing, contractions, linear_algebra, loops)
    return [case for family in families for case in family(count)]
