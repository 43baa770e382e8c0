# The image for conf/daemonset.yaml, with or without RDMA:
#   make tarball && docker build --tag barge:0.2.0 .
# Build the tarball with nvcc on PATH and conda-forge's UCX, on a glibc no newer than that of BASE.
ARG BASE=debian:12-slim
FROM ${BASE}

COPY dist/barge-*-linux-*.tar.gz /tmp/barge.tar.gz
RUN tar -xzf /tmp/barge.tar.gz -C /usr/local --strip-components=1 --keep-directory-symlink && \
    rm /tmp/barge.tar.gz && ldconfig
RUN groupadd --gid 7477 barge && \
    useradd --uid 7477 --gid 7477 --no-create-home --shell /usr/sbin/nologin barge

# NVIDIA's container runtime then mounts the driver, with the NVML that UCX's CUDA module loads.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 7477:7477
CMD ["barged"]
