# Build from the repository's root. Targets: service (api, coordinator, migrate), cpu-worker, gpu-worker.

ARG VLLM_VERSION=0.36.0

FROM python:3.12-slim AS service
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[delta]" \
    && rm -rf /src \
    && useradd --create-home --uid 1000 headrace \
    && install -d -o headrace /scratch /home/headrace/.cache
USER 1000
WORKDIR /home/headrace
ENTRYPOINT ["headrace"]

FROM service AS cpu-worker
RUN UV_NO_CACHE=1 headrace setup --cpu

FROM vllm/vllm-openai:v${VLLM_VERSION} AS gpu-worker
COPY . /src
# No constraints here: the image's own versions are the ones that vLLM needs.
# The packages of vLLM's audio extra are listed by name. Asked for vllm[audio], pip would check torch's requirements
# again, and replace the image's NCCL with the older one that torch names.
RUN python3 -m pip install --no-cache-dir /src av scipy soundfile soxr "mistral_common[audio]" num2words && rm -rf /src
ENTRYPOINT ["headrace"]
