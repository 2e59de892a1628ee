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
# replayflow/ has links to cli.py, flows/ and pipeline/, which COPY keeps as links.
COPY replayflow replayflow
COPY flows flows
COPY pipeline pipeline
RUN pip install --constraint constraints.txt ".[$EXTRAS]"

COPY infra/deploy.py /opt/deploy.py
# COPY keeps a file's mode, which is 600 in a checkout made under `umask 077`.
RUN chmod 644 /opt/deploy.py

# USER_ID is that of the owner of the code that is mounted, so that its private files can be read.
ARG USER_ID=1000
RUN useradd --create-home --non-unique --uid $USER_ID replayflow && install -d -o replayflow /data
USER replayflow
WORKDIR /home/replayflow
ENV REPLAYFLOW_HOME=/data/replayflow

CMD ["replayflow", "--help"]
