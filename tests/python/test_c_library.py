"""Tests the installed C library. The tests of its functions are in tests/runtime."""

import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

import hlofarm

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "c"
COMPILER = "clang-22"


def output_of(*command, **environment):
    return subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    output_of("cmake", "--install", ROOT / "build", "--component", "runtime", "--prefix", prefix)
    return prefix, next(prefix.rglob("libhlofarm.so.1"))


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    path = tmp_path_factory.mktemp("artifact") / "model.hfx"
    hlofarm.jit(lambda x: x @ x.T + np.arange(2)).lower(np.ones((2, 3), "f")).compile(target="cpu").save(path)
    return path


def test_the_example_builds_with_cmake(library, artifact, tmp_path):
    output_of("cmake", "-S", EXAMPLE, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={library[0]}", CC=COMPILER)
    output_of("cmake", "--build", tmp_path)
    assert output_of(tmp_path / "run_model", artifact) == "f32[2,2] 3 4 3 4\n"


def test_the_example_builds_with_pkg_config(library, artifact, tmp_path):
    folder = library[1].parent
    flags = shlex.split(output_of("pkg-config", "--cflags", "--libs", "hlofarm", PKG_CONFIG_PATH=folder / "pkgconfig"))
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    output_of(COMPILER, *strict, EXAMPLE / "run_model.c", *flags, "-o", tmp_path / "run_model")
    assert output_of(tmp_path / "run_model", artifact, LD_LIBRARY_PATH=folder) == "f32[2,2] 3 4 3 4\n"


def test_the_library_is_the_runtime_alone(library):
    exported = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", library[1]).split()
    assert exported and all(name.lower().startswith("hlofarm") for name in exported)
    contents = (output_of("ldd", library[1]) + output_of("nm", "--demangle", library[1])).replace(str(library[0]), "")
    assert "Executable::" in contents
    for name in ("llvm::", "libLLVM", "rocksdb", "zmq", "hlofarm::compiler::"):
        assert name not in contents
