# CPU:  docker build -t lastword .
# CUDA: docker build -t lastword:cuda --target cuda .
# ggml builds kernels for a DGX Spark and a GB300 only from CUDA 12.9, and for GPUs before Turing only below 13.
ARG CUDA_VERSION=12.9.1

# An image may run on other machines than the one that built it, so the CPU code is for any processor with AVX2.
FROM python:3.12-bookworm AS cpu-build
COPY . /app
RUN CMAKE_ARGS="-DGGML_NATIVE=OFF" sh /app/scripts/install.sh cpu

FROM nvidia/cuda:${CUDA_VERSION}-devel-ubuntu24.04 AS cuda-build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv python3-dev git
COPY . /app
RUN CMAKE_ARGS="-DGGML_NATIVE=OFF" sh /app/scripts/install.sh cuda

FROM nvidia/cuda:${CUDA_VERSION}-runtime-ubuntu24.04 AS cuda
RUN apt-get update && apt-get install -y --no-install-recommends python3 libgomp1 ca-certificates \
    && rm -rf /var/lib/apt/lists/* && useradd --create-home --uid 10001 lastword
COPY --from=cuda-build /app /app
USER lastword
ENV PATH=/app/.venv/bin:$PATH LLAMA_ARG_HOST=0.0.0.0
EXPOSE 8080
HEALTHCHECK --start-period=10m CMD ["python", "/app/scripts/health.py"]
ENTRYPOINT ["lastword", "serve"]

FROM python:3.12-slim-bookworm AS cpu
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* && useradd --create-home --uid 10001 lastword
COPY --from=cpu-build /app /app
USER lastword
ENV PATH=/app/.venv/bin:$PATH LLAMA_ARG_HOST=0.0.0.0
EXPOSE 8080
HEALTHCHECK --start-period=10m CMD ["python", "/app/scripts/health.py"]
ENTRYPOINT ["lastword", "serve"]
