# A scheduler runs any code that reaches it: publish no port, and add no other service here.

x-container: &container
  image: bnsp-dask:local
  user: "${BNSP_USER:-10001:10001}"
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [cluster]
  # The driver and the workers must see the study at one path.
  volumes:
    - "${BNSP_STUDY:?set BNSP_STUDY to the absolute path of the study folder}:/study"
    - /tmp
    - /var/cache/bnsp

services:
  scheduler:
    <<: *container
    command: [dask, scheduler, --host=scheduler, --port=8786, --no-dashboard,
              "--dashboard-address=127.0.0.1:8787"]
    volumes: [/tmp, /var/cache/bnsp]
    restart: unless-stopped
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/health')"]
      interval: 10s
      start_period: 60s

  worker:
    <<: *container
    # Left to itself a worker listens on every network. This finds its address on the scheduler's.
    entrypoint:
      - sh
      - -ec
      - |
        address=$$(python -c 'import socket
        route = socket.socket(type=socket.SOCK_DGRAM)
        route.connect(("scheduler", 8786))
        print(route.getsockname()[0])')
        exec "$$@" --host="$$address"
      - worker
    command: [dask, worker, "tcp://scheduler:8786", "--nthreads=${BNSP_THREADS:-4}",
              --no-dashboard, "--dashboard-address=127.0.0.1:8788"]
    deploy:
      replicas: ${BNSP_WORKERS:-2}
    restart: unless-stopped
    depends_on:
      scheduler: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8788/health')"]
      interval: 10s
      start_period: 60s

  run:
    <<: *container
    # The profile keeps `up` from starting an analysis.
    profiles: [run]
    entrypoint: [bnsp, run, "--scheduler=tcp://scheduler:8786"]
    command: [pipeline.toml]
    stop_grace_period: 2m
    depends_on:
      scheduler: {condition: service_healthy}
      worker: {condition: service_healthy}

networks:
  cluster:
    internal: true
    driver_opts:
      # Otherwise every user of the host can reach the containers through the bridge.
      com.docker.network.bridge.gateway_mode_ipv4: isolated
