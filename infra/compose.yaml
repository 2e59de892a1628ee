# Redis, a Prefect server, and workers for three pools. docs/guides/more-machines.md shows how to use it.
# It needs Docker Compose 2.23.1 or later, for the `content` of a config.
#
# Variables, from the shell or infra/.env:
#   REDIS_PASSWORD, PREFECT_PASSWORD   required; letters and digits, since one goes into a URL
#   CODE         the folder with your environment, seen as /code (default: examples/)
#   USER_ID      the owner of that folder, whose id the containers run under (default: 1000)
#   EXTRAS       the extras of replayflow that the image gets (default: onnx,tensorboard)
#   TORCH_INDEX_URL   an index with another build of torch, such as the small one for CPUs
#   COLLECTORS   how many collectors the pool can run at once (default: 2)
#   LISTEN       the address that Redis and Prefect are published on (default: loopback)

name: replayflow

x-image: &image
  image: replayflow
  pull_policy: never # The prefect service builds it.
  init: true

x-client: &client
  <<: *image
  environment:
    PREFECT_API_URL: http://prefect:4200/api
    PREFECT_API_AUTH_STRING: replayflow:${PREFECT_PASSWORD:?Set PREFECT_PASSWORD}
    REPLAYFLOW_REDIS_URL: redis://default:${REDIS_PASSWORD:?Set REDIS_PASSWORD}@redis:6379
    REPLAYFLOW_FOLDER: /code
  working_dir: /code
  volumes:
    - ${CODE:-../examples}:/code:ro
    - files:/data

x-worker: &worker
  <<: *client
  restart: unless-stopped
  depends_on:
    redis: { condition: service_healthy }
    deploy: { condition: service_completed_successfully }

services:
  redis:
    image: redis:8
    command: redis-server /etc/redis/redis.conf --dir /data --bind 0.0.0.0
    configs:
      - { source: redis, target: /etc/redis/redis.conf }
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Set REDIS_PASSWORD}
    volumes:
      - redis:/data
    ports:
      - ${LISTEN:-127.0.0.1}:6379:6379
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s
      start_period: 5m # Loading a large replay takes a while.
    restart: unless-stopped

  prefect:
    <<: *image
    build:
      context: ..
      dockerfile: infra/Dockerfile
      args:
        EXTRAS: ${EXTRAS:-onnx,tensorboard}
        TORCH_INDEX_URL: ${TORCH_INDEX_URL:-}
        USER_ID: ${USER_ID:-1000}
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      PREFECT_HOME: /data/prefect
      PREFECT_SERVER_API_AUTH_STRING: replayflow:${PREFECT_PASSWORD:?Set PREFECT_PASSWORD}
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /data/prefect/ui
    volumes:
      - prefect:/data
    ports:
      - ${LISTEN:-127.0.0.1}:4200:4200
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 5s
      start_period: 2m
    restart: unless-stopped

  deploy:
    <<: *client
    command: python /opt/deploy.py
    depends_on:
      prefect: { condition: service_healthy }

  # Commands are run in this one, and write their reports and exports beside your code.
  training:
    <<: *worker
    volumes:
      - ${CODE:-../examples}:/code
      - files:/data
    command: prefect worker start --pool training --type process

  learners:
    <<: *worker
    command: prefect worker start --pool learners --type process

  # One collector to a container, so that `--scale collectors=N` spreads N of them evenly.
  collectors:
    <<: *worker
    command: prefect worker start --pool collectors --type process --limit 1
    deploy:
      replicas: ${COLLECTORS:-2}

configs:
  # The settings of redis.conf, which explains them. A mounted file would keep its owner and mode,
  # and Redis's user could not read one that was checked out under `umask 077`.
  redis:
    content: |
      requirepass ${REDIS_PASSWORD:?Set REDIS_PASSWORD}
      appendonly yes
      appendfsync no
      aof-load-truncated no
      auto-aof-rewrite-min-size 32mb
      save ""
      maxmemory-policy noeviction
      tcp-keepalive 60

volumes:
  redis:
  prefect:
  files:
