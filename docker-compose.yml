# docs/deploying.md says how to use this file. Every secret comes from .env, which scripts/new-env writes.
name: headrace

x-role: &role
  build: { context: ., dockerfile: deploy/Dockerfile, target: service }
  init: true
  restart: unless-stopped
  stop_grace_period: 20s
  environment: &environment
    HEADRACE_CONFIG: /etc/headrace.toml
    HEADRACE_DATABASE_URL: postgresql://headrace:${POSTGRES_PASSWORD:?run scripts/new-env}@postgres:5432/headrace
    HEADRACE_REDIS_URL: redis://:${REDIS_PASSWORD:?run scripts/new-env}@redis:6379/0
    HEADRACE_S3_ENDPOINT: http://s3:3900
    HEADRACE_S3_PUBLIC_ENDPOINT: ${HEADRACE_S3_PUBLIC_ENDPOINT:-http://127.0.0.1:3900}
    HEADRACE_S3_BUCKET: headrace
    HEADRACE_S3_ACCESS_KEY: ${HEADRACE_S3_ACCESS_KEY:?run scripts/new-env}
    HEADRACE_S3_SECRET_KEY: ${HEADRACE_S3_SECRET_KEY:?run scripts/new-env}
    HEADRACE_ALIVE_FILE: /tmp/alive
    HF_TOKEN: ${HF_TOKEN:-}
  configs:
    - { source: headrace, target: /etc/headrace.toml }
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-alive: &alive
  test: ["CMD-SHELL", "find /tmp/alive -mmin -1 | grep -q ."]
  interval: 15s
  # A large model takes this long to download and load.
  start_period: 30m

x-worker: &worker
  <<: *role
  command: ["worker", "--model", "${HEADRACE_MODEL:-smol}"]
  healthcheck: *alive
  shm_size: 8gb

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    command: ["postgres", "-c", "jit=off", "-c", "max_connections=200", "-c", "log_error_verbosity=terse"]
    environment:
      POSTGRES_USER: headrace
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run scripts/new-env}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "headrace"]
      interval: 5s
      start_period: 1m

  redis:
    image: redis:8
    restart: unless-stopped
    command: ["redis-server", "--save", "", "--requirepass", "${REDIS_PASSWORD:?run scripts/new-env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run scripts/new-env}
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 5s

  s3:
    build: { context: deploy, dockerfile: garage.Dockerfile }
    init: true
    restart: unless-stopped
    environment:
      S3_ADDRESS: 0.0.0.0:3900
      RUST_LOG: warn
      GARAGE_RPC_SECRET: ${GARAGE_RPC_SECRET:?run scripts/new-env}
      HEADRACE_S3_ACCESS_KEY: ${HEADRACE_S3_ACCESS_KEY:?run scripts/new-env}
      HEADRACE_S3_SECRET_KEY: ${HEADRACE_S3_SECRET_KEY:?run scripts/new-env}
    ports: ["${HEADRACE_BIND:-127.0.0.1}:3900:3900"]
    volumes: ["s3:/data"]
    healthcheck:
      test: ["CMD-SHELL", "test -e ready && garage status"]
      interval: 5s
      start_period: 1m

  migrate:
    <<: *role
    command: ["migrate"]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }
      s3: { condition: service_healthy }

  api:
    <<: *role
    command: ["api", "--host", "0.0.0.0", "--port", "8080"]
    environment:
      <<: *environment
      HEADRACE_API_KEY: ${HEADRACE_API_KEY:?run scripts/new-env}
    ports: ["${HEADRACE_BIND:-127.0.0.1}:8080:8080"]
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz')"]
      interval: 10s
      start_period: 30s

  coordinator:
    <<: *role
    command: ["coordinator"]
    environment:
      <<: *environment
      HEADRACE_SCRATCH_DIR: /scratch
    volumes: ["scratch:/scratch"]
    healthcheck: { <<: *alive, start_period: 30s }

  gpu-worker:
    <<: *worker
    profiles: ["gpu"]
    build:
      context: .
      dockerfile: deploy/Dockerfile
      target: gpu-worker
      args:
        VLLM_VERSION: ${HEADRACE_VLLM_VERSION:-0.36.0}
    environment:
      <<: *environment
      # Triton and CUDA would keep their compiled kernels outside the volume.
      TRITON_CACHE_DIR: /root/.cache/triton
      CUDA_CACHE_PATH: /root/.cache/cuda
    volumes: ["gpu-cache:/root/.cache"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: ["gpu"] }]

  cpu-worker:
    <<: *worker
    profiles: ["cpu"]
    build: { context: ., dockerfile: deploy/Dockerfile, target: cpu-worker }
    volumes: ["cpu-cache:/home/headrace/.cache"]
    # vLLM binds its threads' memory to their NUMA node.
    cap_add: ["SYS_NICE"]

configs:
  headrace:
    file: ${HEADRACE_CONFIG_FILE:-./examples/headrace.toml}

volumes:
  postgres:
  s3:
  scratch:
  gpu-cache:
  cpu-cache:
