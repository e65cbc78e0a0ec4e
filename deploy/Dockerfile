# One image for the agent, the controller, the CLI and the chart's broker. From the repository's root:
#   docker build -f deploy/Dockerfile -t IMAGE .
# BASE is any Debian or Ubuntu image that has Python 3.11 or later, with pip and venv.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS wheels
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY agent agent
COPY cli cli
COPY common common
COPY controller controller
RUN python3 -m pip wheel --no-cache-dir --constraint constraints.txt --wheel-dir /wheels .

FROM ${BASE}
RUN apt-get update && apt-get install -y --no-install-recommends ipmitool mosquitto && rm -rf /var/lib/apt/lists/*
RUN --mount=from=wheels,source=/wheels,target=/wheels \
    python3 -m venv /opt/nodeward && /opt/nodeward/bin/pip install --no-cache-dir --no-index /wheels/*.whl
RUN useradd --uid 10001 --no-create-home nodeward && install -d -o nodeward /var/lib/nodeward
ENV PATH=/opt/nodeward/bin:$PATH STATE_DIRECTORY=/var/lib/nodeward
USER 10001
EXPOSE 8470
CMD ["nodeward-controller", "run", "--config", "/etc/nodeward/controller.toml"]
