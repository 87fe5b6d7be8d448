"""What the GPU image needs to build and to run, as far as that shows without building it."""

import fnmatch
import os
import re
import subprocess
from pathlib import Path

import pytest
from support import ROOT

TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
# The container runtime brings the driver, and version 8 of cuDNN is opened only to name it in an error.
NOT_IN_THE_IMAGE = {"libcuda.so.1", "libcudnn.so.8"}


def stage(name):
    """Returns the instructions of one stage of the Dockerfile."""
    stages = re.split(r"(?m)^FROM \S+ AS ", (ROOT / "Dockerfile").read_text().replace("\\\n", ""))
    (text,) = (text for text in stages if text.startswith(f"{name}\n"))
    return text


def lacking_in_the_image(libraries):
    copied = [Path(word).name for line in re.findall(r"COPY --from=cuda (.*)", stage("gpu")) for word in line.split()]
    return {name for name in libraries - NOT_IN_THE_IMAGE if not any(fnmatch.fnmatch(name, it) for it in copied)}


def configure(folder, headers, *options):
    """Configures cmake/Cuda.cmake on a system that has only these headers. Returns the status and the output."""
    include = folder / "root/usr/local/cuda/include"
    include.mkdir(parents=True)
    for header in headers:
        (include / header).touch()
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(parts NONE)\n"
        f"include({ROOT}/cmake/Cuda.cmake)\n"
        'message(STATUS "cuda=${HLOFARM_HAS_CUDA} cudnn=${HLOFARM_HAS_CUDNN}")\n'
    )
    only_there = [f"-DCMAKE_FIND_ROOT_PATH={folder}/root", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    command = ["cmake", "-G", "Ninja", "-S", folder, "-B", folder / "build", *only_there, *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("headers", "options", "status", "expected"),
    [
        ([], [], 0, "cuda=OFF cudnn=OFF"),
        (["cublasLt.h"], [], 0, "cuda=ON cudnn=OFF"),
        (["cublasLt.h", "cudnn_graph.h"], [], 0, "cuda=ON cudnn=ON"),
        (["cublasLt.h", "cudnn_graph.h"], ["-DHLOFARM_WITH_CUDA=OFF"], 0, "cuda=OFF cudnn=OFF"),
        (["cublasLt.h", "cudnn_graph.h"], ["-DHLOFARM_WITH_CUDNN=OFF"], 0, "cuda=ON cudnn=OFF"),
        ([], ["-DHLOFARM_WITH_CUDA=ON"], 1, "cublasLt.h"),
        (["cublasLt.h"], ["-DHLOFARM_WITH_CUDNN=on"], 1, "cudnn_graph.h"),
        (["cudnn_graph.h"], ["-DHLOFARM_WITH_CUDNN=ON"], 1, "HLOFARM_WITH_CUDNN is ON"),
    ],
)
def test_a_build_has_the_parts_that_it_was_asked_for_or_fails(tmp_path, headers, options, status, expected):
    actual, output = configure(tmp_path, headers, *options)
    assert actual == status, output
    assert expected in output


def test_the_image_does_not_build_without_cudnn(tmp_path):
    options = re.findall(r"-DHLOFARM_\S+", stage("gpu-build"))
    assert configure(tmp_path / "without", ["cublasLt.h"], *options)[0] != 0
    assert "cuda=ON cudnn=ON" in configure(tmp_path / "with", ["cublasLt.h", "cudnn_graph.h"], *options)[1]


@pytest.mark.parametrize("image", ["cpu", "gpu"])
def test_the_image_installs_the_init_of_its_entry_point(image):
    (init,) = re.findall(r'ENTRYPOINT \["(\w+)"', stage("runtime"))
    assert init in re.search(r"apt-get install ([^&]*)", stage(image))[1].split()


def test_the_image_has_the_libraries_that_hlofarm_opens():
    paths = [path for folder in ("runtime", "backends") for path in (ROOT / folder).rglob("*")]
    sources = [path.read_text() for path in paths if path.suffix in (".cc", ".h")]
    opened = {name for text in sources for name in re.findall(r"lib(?:cu|nv)\w+\.so\.\d+", text)}
    assert "libcudnn.so.9" in opened
    assert not lacking_in_the_image(opened)


def test_the_image_has_the_libraries_that_cudnn_compiles_with():
    cudnn = TOOLKIT / "lib64/libcudnn_graph.so.9"
    if not cudnn.exists():
        pytest.skip("cuDNN is not in the CUDA toolkit's folder")
    assert b"libnvrtc.so" in cudnn.read_bytes()
    nvrtc = {path.name for path in TOOLKIT.glob("lib64/libnvrtc*.so.*") if ".alt" not in path.name}
    # NVRTC is opened by its major version, and its built-ins by the major and the minor.
    opened = {name for name in nvrtc if re.fullmatch(r"libnvrtc\.so\.\d+|libnvrtc-builtins\.so\.\d+\.\d+", name)}
    assert len(opened) == 2
    assert not lacking_in_the_image(opened)
