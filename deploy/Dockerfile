# Two images, built from the repository's root:
#   docker build -f deploy/Dockerfile --target service -t tensorhop .
#   docker build -f deploy/Dockerfile --target triton -t tensorhop-triton .

# Triton 2.51, with CUDA 12.6 and Python 3.10. With another release, change the CuPy below to match.
ARG TRITON_IMAGE=nvcr.io/nvidia/tritonserver:24.10-py3

# This image has the C compiler that the tap and the copy probe need.
FROM python:3.11.9-bookworm AS wheel
WORKDIR /source
COPY pyproject.toml hatch_build.py README.md LICENSE ./
COPY instrumentation instrumentation
COPY app app
COPY web web
COPY models models
RUN pip wheel --no-deps --wheel-dir /wheels .


FROM ${TRITON_IMAGE} AS triton
ARG CUDA_PACKAGES="cupy-cuda12x==13.6.0"
# This release's Python backend returns empty outputs under NumPy 2.
RUN python3 -m pip install --no-cache-dir "numpy<2" ${CUDA_PACKAGES}
# The mixin and the probe need none of the service's dependencies.
RUN --mount=from=wheel,source=/wheels,target=/wheels python3 -m pip install --no-cache-dir --no-deps /wheels/*.whl
# Around NVIDIA's entrypoint, which under AIP_MODE puts tritonserver before whatever command it is given.
ENTRYPOINT ["sh", "-c", "[ $# -gt 0 ] || [ -n \"$AIP_MODE\" ] || set -- tritonserver --model-repository=/models; exec tensorhop run --no-service -- /opt/nvidia/nvidia_entrypoint.sh \"$@\"", "sh"]


FROM python:3.11.9-slim-bookworm AS service
COPY constraints.txt /opt/tensorhop/
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install --no-cache-dir --constraint /opt/tensorhop/constraints.txt "$(echo /wheels/*.whl)[otlp,clickhouse]"
COPY deploy/traffic.py /opt/tensorhop/
RUN useradd --uid 10001 --no-create-home tensorhop && install -d -o tensorhop -m 700 /data
USER 10001
VOLUME /data
EXPOSE 7600
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:7600/healthz')"]
# Refuses to start without TENSORHOP_TOKEN.
CMD ["tensorhop", "serve", "--host=0.0.0.0", "--data-dir=/data"]
