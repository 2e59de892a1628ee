# Redis, a Prefect server, and workers for three pools. docs/scaling.md shows how to use it.
#
# Variables, from the shell or infra/.env:
#   REDIS_PASSWORD, PREFECT_PASSWORD   required; letters and digits, since one goes into a URL
#   CODE         the folder with your environment, seen as /code (default: examples/)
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
    command: redis-server /etc/redis/redis.conf --include /etc/redis/password.conf --dir /data --bind 0.0.0.0
    configs:
      - { source: redis-password, target: /etc/redis/password.conf }
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Set REDIS_PASSWORD}
    volumes:
      - ./redis.conf:/etc/redis/redis.conf:ro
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
    build: { context: .., dockerfile: infra/Dockerfile }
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

  training:
    <<: *worker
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
  redis-password:
    content: requirepass ${REDIS_PASSWORD:?Set REDIS_PASSWORD}

volumes:
  redis:
  prefect:
  files:
