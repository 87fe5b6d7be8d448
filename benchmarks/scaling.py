"""Shows how compile time, memory and run time grow with programs of several shapes."""

import argparse
import random
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from driver import Compiled, compile_cold, run_seconds

SUM = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }"


def module(lines: Iterable[str], bodies: str = SUM) -> Iterator[str]:
    yield f"HloModule benchmark\n{bodies}\nENTRY main {{\n"
    yield from (f"{line}\n" for line in lines)
    yield "}\n"


def layers(instructions: int) -> Iterator[str]:
    """Yields a deep network whose layers each have a dot, an activation, a normalisation and a residual."""
    yield "x0 = f32[32,64] parameter(0)  zero = f32[] constant(0)"
    for n in range(1, instructions // 8 + 1):
        yield f"w{n} = f32[64,64] parameter({n})"
        yield f"d{n} = f32[32,64] dot(x{n - 1}, w{n}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
        yield f"t{n} = f32[32,64] tanh(d{n})"
        yield f"e{n} = f32[32,64] exponential(t{n})"
        yield f"s{n} = f32[32] reduce(e{n}, zero), dimensions={{1}}, to_apply=sum"
        yield f"b{n} = f32[32,64] broadcast(s{n}), dimensions={{0}}"
        yield f"q{n} = f32[32,64] divide(e{n}, b{n})"
        yield f"x{n} = f32[32,64] add(q{n}, x{n - 1})"


def chain(instructions: int) -> Iterator[str]:
    """Yields an unrolled recurrence of two values that depend on each other."""
    yield "a0 = f32[1024] parameter(0)  b0 = f32[1024] parameter(1)"
    for n in range(1, instructions // 2 + 1):
        yield f"a{n} = f32[1024] add(a{n - 1}, b{n - 1})"
        yield f"b{n} = f32[1024] multiply(a{n}, b{n - 1})"


def random_ops(instructions: int) -> Iterator[str]:
    """Yields element-wise ops on random recent values, so that no two kernels are alike."""
    chooser = random.Random(0)
    yield "v0 = f32[1024] parameter(0)"
    for n in range(1, instructions):
        op = chooser.choice(["add", "subtract", "multiply"])
        yield f"v{n} = f32[1024] {op}(v{n - 1}, v{chooser.randrange(max(n - 20, 0), n)})"


def splat_sum() -> Iterator[str]:
    yield "one = f32[] constant(1)  zero = f32[] constant(0)"
    yield "all = f32[900,900,900] broadcast(one), dimensions={}"
    yield "total = f32[] reduce(all, zero), dimensions={0,1,2}, to_apply=sum"


def large_constant(elements: int) -> Iterator[str]:
    """Yields StableHLO that contains the same constant twice."""
    tensor = f"tensor<{elements}xi32>"
    yield f"func.func @main(%x: {tensor}) -> {tensor} {{\n"
    for name in "ab":
        # The text is made in pieces, because a child process inherits this one's peak memory figure.
        chooser = random.Random(0)
        yield f'%{name} = stablehlo.constant dense<"0x'
        yield from (chooser.randbytes(4000).hex() for _ in range(elements // 1000))
        yield f'"> : {tensor}\n'
    yield f"%y = stablehlo.add %x, %a : {tensor}\n%z = stablehlo.xor %y, %b : {tensor}\nreturn %z : {tensor}\n}}\n"


def scan(trips: int) -> Iterator[str]:
    """Returns a loop that sums the rows of an array and keeps every partial sum."""
    rows = f"f32[{trips},16]"
    state = f"(s32[], f32[1,16], {rows}, {rows})"
    unpack = f"s = {state} parameter(0)  i = s32[] get-tuple-element(s), index=0"
    bodies = f"""
        more {{ {unpack}  n = s32[] constant({trips})  ROOT c = pred[] compare(i, n), direction=LT }}
        step {{ {unpack}  total = f32[1,16] get-tuple-element(s), index=1
            xs = {rows} get-tuple-element(s), index=2  ys = {rows} get-tuple-element(s), index=3
            zero = s32[] constant(0)  one = s32[] constant(1)  j = s32[] add(i, one)
            x = f32[1,16] dynamic-slice(xs, i, zero), dynamic_slice_sizes={{1,16}}  y = f32[1,16] add(total, x)
            kept = {rows} dynamic-update-slice(ys, y, i, zero)  ROOT next = {state} tuple(j, y, xs, kept) }}"""
    entry = [
        f"xs = {rows} parameter(0)  first = f32[1,16] parameter(1)  zero = s32[] constant(0)",
        f"start = {state} tuple(zero, first, xs, xs)  end = {state} while(start), condition=more, body=step",
        f"ROOT ys = {rows} get-tuple-element(end), index=3",
    ]
    return module(entry, bodies)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cpu")
    target = parser.parse_args().target
    with tempfile.TemporaryDirectory() as folder:
        model, artifact = Path(folder, "model"), Path(folder, "model.hfx")

        def measure(name: str, text: Iterable[str]) -> Compiled:
            with model.open("w") as file:
                file.writelines(text)
            compiled = compile_cold(model, artifact, "--target", target, "--tune", "off")
            print(f"{name:32} compile {compiled.report['seconds']:6.2f} s, peak {compiled.peak_megabytes:4.0f} MB")
            return compiled

        for shape in (layers, chain, random_ops):
            for instructions in (10_000, 30_000, 100_000):
                measure(f"{shape.__name__}, {instructions} instructions", module(shape(instructions)))
        measure("sum of a 900^3 splat", module(splat_sum()))
        print(f"{'':32} artifact {artifact.stat().st_size} bytes")
        compiled = measure("100 MB constant, twice", large_constant(25_000_000))
        print(f"{'':32} artifact {artifact.stat().st_size / 1e6:.0f} MB, store {compiled.store_megabytes:.0f} MB")
        for trips in (25_000, 100_000, 400_000):
            measure(f"scan, {trips} trips", scan(trips))
            seconds = run_seconds(artifact)
            print(f"{'':32} run {1e3 * seconds:.2f} ms, {1e9 * seconds / trips:.0f} ns a trip")


if __name__ == "__main__":
    main()
