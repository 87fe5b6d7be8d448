# docker build --target cpu --tag hlofarm:cpu .
# docker build --target gpu --tag hlofarm:gpu .
# Both install the package of `make deb`. The GPU image is built where it sees the CUDA toolkit.
FROM nvidia/cuda:13.0.1-cudnn-devel-ubuntu24.04 AS cuda
# cuDNN's headers lie among Ubuntu's, some of them as links, and the build takes only the toolkit's folder.
RUN find /usr/include -name 'cudnn*.h' -exec cp --dereference {} /usr/local/cuda-13.0/include/ \;

FROM debian:12-slim AS tools
WORKDIR /source
COPY scripts/install-packages scripts/
RUN scripts/install-packages build package

FROM tools AS cpu-build
COPY . .
RUN make deb

FROM tools AS gpu-build
COPY --from=cuda /usr/local/cuda-13.0 /usr/local/cuda
COPY . .
RUN cmake --preset default -DHLOFARM_WITH_CUDA=ON -DHLOFARM_WITH_CUDNN=ON && make deb

FROM debian:12-slim AS runtime
# A volume that is mounted on one of these folders takes its owner.
RUN useradd --uid 10001 --user-group --home-dir /var/cache/hlofarm farm \
    && install --directory --owner farm --group farm /var/cache/hlofarm /var/lib/hlofarm /keys
# PID 1 must reap orphans and pass signals on. With -s, tini also reaps where the container has another init.
ENTRYPOINT ["tini", "-s", "--", "hlofarm"]

FROM runtime AS gpu
RUN --mount=from=gpu-build,source=/source/build/packages,target=/packages \
    apt-get update && apt-get install -y --no-install-recommends /packages/*.deb python3-venv tini \
    && rm -rf /var/lib/apt/lists/*
RUN hlofarm-install-triton
COPY --from=cuda /usr/local/cuda-13.0/nvvm/libdevice /usr/local/cuda/nvvm/libdevice
# NVRTC compiles our kernels in CUDA C++, and the fusions of cuDNN.
COPY --from=cuda /usr/local/cuda-13.0/lib64/libnvJitLink.so.13 /usr/local/cuda-13.0/lib64/libcublasLt.so.13 \
     /usr/local/cuda-13.0/lib64/libnvrtc.so.13 /usr/local/cuda-13.0/lib64/libnvrtc-builtins.so.13.0 \
     /usr/local/cuda-13.0/lib64/libcusolver.so.12 /usr/local/cuda-13.0/lib64/libcublas.so.13 \
     /usr/local/cuda-13.0/lib64/libcusparse.so.12 \
     /usr/local/cuda-13.0/lib64/libcufft.so.12 \
     /usr/lib/x86_64-linux-gnu/libcudnn*.so.9 /usr/local/cuda/lib64/
ENV LD_LIBRARY_PATH=/usr/local/cuda/lib64:/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
# The driver would keep its cache in the home folder, which is read-only unless a volume is mounted there.
ENV CUDA_CACHE_PATH=/tmp/cuda-cache
USER 10001:10001

FROM runtime AS cpu
RUN --mount=from=cpu-build,source=/source/build/packages,target=/packages \
    apt-get update && apt-get install -y --no-install-recommends /packages/*.deb tini && rm -rf /var/lib/apt/lists/*
USER 10001:10001
