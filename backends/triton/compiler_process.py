"""Compiles Triton kernels for the process that started it, one after another, with no GPU and no cache.

A request is the line "SM WARPS STAGES BYTES PARAMETER_TYPE..." and that many bytes of source, which define `kernel`.
A reply is the line "SHARED_BYTES THREADS BYTES MAP..." and a cubin or, if THREADS is 0, an error message. Each tensor
descriptor has a MAP, which is the bytes of its swizzle and then the sizes of its box, innermost first.
"""

import linecache
import os
import re
import signal
import sys
from typing import Any

MAX_SECONDS = 300
SOURCE_NAME = "kernel.py"
SWIZZLE_BYTES = (0, 32, 64, 128)


def unpack_additions(ptx: str) -> str:
    """ptxas, from 12.8 to 13.0 at least, can lose the constant of an addition of two packed 16-bit integers."""
    halves = (
        r"{ .reg .b16 a<2>, b<2>; mov.b32 {a0, a1}, \2; mov.b32 {b0, b1}, \3; "
        r"add.s16 a0, a0, b0; add.s16 a1, a1, b1; mov.b32 \1, {a0, a1}; }"
    )
    return re.sub(r"\badd\.[su]16x2\s+(%\w+), (%\w+), (%\w+);", halves, ptx)


def drop_hidden_parameters(ptx: str, pointers: int) -> str:
    """After its pointers, a launch passes only tensor maps. Triton adds their sizes and strides, which go unread."""
    entry = re.search(r"\.entry kernel\((.*?)\)", ptx, re.DOTALL)
    assert entry is not None
    kept = [text for number, text in enumerate(entry[1].split(",")) if number < pointers or "[128]" in text]
    return ptx[: entry.start(1)] + ",".join(kept) + ptx[entry.end(1) :]


def describe_maps(descriptors: list[dict[str, Any]]) -> list[int]:
    return [size for each in descriptors for size in (SWIZZLE_BYTES[each["swizzle"]], *reversed(each["block_size"]))]


def compile_kernel(source: str, types: list[str], sm: int, warps: int, stages: int) -> tuple[list[int], bytes]:
    # Imported here, so that a broken installation is reported like any other error.
    import triton
    from triton._C.libtriton import ir
    from triton.backends.compiler import GPUTarget
    from triton.compiler.compiler import ASTSource, make_backend

    if triton.__version__ != sys.argv[1]:
        raise RuntimeError(f"this Python has Triton {triton.__version__}, and we need {sys.argv[1]}")
    linecache.cache[SOURCE_NAME] = (len(source), None, source.splitlines(keepends=True), SOURCE_NAME)
    names: dict[str, Any] = {"__name__": "generated"}
    exec(compile(source, SOURCE_NAME, "exec"), names)
    kernel = names["kernel"]
    pointers = sum(name.startswith("*") for name in types)
    aligned = {(number,): [["tt.divisibility", 16]] for number in range(pointers)}
    program = ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)), attrs=aligned)

    # These are the steps of triton.compile, which would first hash all of Triton for its cache on disk.
    target = GPUTarget("cuda", sm, 32)
    backend = make_backend(target)
    exact = {"enable_fp_fusion": False, "enable_reflect_ftz": False, "sanitize_overflow": False}
    options = backend.parse_options({"num_warps": warps, "num_stages": stages, **exact})
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    code = program.make_ir(
        target, options, backend.get_codegen_implementation(options), backend.get_module_map(), context
    )
    steps: dict[str, Any] = {}
    backend.add_stages(steps, options, program.language)
    metadata = {"target": target, **options.__dict__}
    for name, step in steps.items():
        if name == "cubin":
            code = unpack_additions(drop_hidden_parameters(code, pointers) if pointers < len(types) else code)
        code = step(code, metadata)
    if metadata["global_scratch_size"] or metadata["profile_scratch_size"]:
        raise RuntimeError("the kernel wants global scratch")
    maps = describe_maps(metadata["tensordesc_meta"])
    return [metadata["shared"], 32 * metadata["num_warps"], len(code), *maps], code


def reason_for(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    lines = str(error).strip().splitlines()
    return lines[-1][:300] if lines else type(error).__name__


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What Triton prints goes to standard error, which the parent keeps.
    # Triton's settings would make the cubins of one worker differ from those of another.
    for name in list(os.environ):
        if name.startswith(("TRITON_", "MLIR_", "LLVM_", "DISABLE_", "PTXAS_")) and not name.endswith("_PATH"):
            del os.environ[name]
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
    while header := sys.stdin.buffer.readline().decode().split():
        sm, warps, stages, size = map(int, header[:4])
        source = sys.stdin.buffer.read(size).decode()
        signal.alarm(MAX_SECONDS)
        try:
            numbers, body = compile_kernel(source, header[4:], sm, warps, stages)
        except Exception as error:
            body = reason_for(error).encode()
            numbers = [0, 0, len(body)]
        signal.alarm(0)
        # The parent reads what was printed as soon as it has the reply.
        sys.stdout.flush()
        sys.stderr.flush()
        replies.write(" ".join(map(str, numbers)).encode() + b"\n" + body)
        replies.flush()


if __name__ == "__main__":
    main()
