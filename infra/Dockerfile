# One image for Prefect's server, its workers and the command. Build it from the repository's root:
#
#   docker build --file infra/Dockerfile --tag replayflow .

FROM python:3.11-slim

ENV PIP_NO_CACHE_DIR=1 \
    PYTHONUNBUFFERED=1 \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS=false

WORKDIR /src

# torch is most of the image, so it has a layer that changes to the code leave alone.
# TORCH_INDEX_URL names an index with another build of it, such as the small one for CPUs.
ARG TORCH_INDEX_URL=""
COPY constraints.txt ./
RUN pip install --constraint constraints.txt ${TORCH_INDEX_URL:+--index-url $TORCH_INDEX_URL} torch

ARG EXTRAS=onnx,tensorboard
COPY pyproject.toml README.md LICENSE cli.py ./
COPY replayflow replayflow
COPY replayflow_cli replayflow_cli
COPY flows flows
COPY pipeline pipeline
RUN pip install --constraint constraints.txt ".[$EXTRAS]"
COPY infra/deploy.py /opt/deploy.py

RUN useradd --create-home --uid 1000 replayflow && install -d -o replayflow /data
USER replayflow
WORKDIR /home/replayflow
ENV REPLAYFLOW_HOME=/data/replayflow

CMD ["replayflow", "--help"]
