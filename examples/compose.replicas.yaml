# Two replicas of Onward behind nginx, sharing one PostgreSQL. From the repository's root:
#
#   export UPSTREAM=openai POSTGRES_PASSWORD=... ADMIN_TOKEN=...
#   docker compose -f examples/compose.replicas.yaml up --build
#
# Then set each client's base URL to http://127.0.0.1:8787/v1. See docs/reference/replicas.md.
name: onward-replicas

x-replica: &replica
  build: ..
  environment:
    ONWARD_UPSTREAM: ${UPSTREAM:?Set UPSTREAM to the base URL that your agents used until now}
    ONWARD_STORE: postgresql://onward@database/onward
    # The password is kept out of the URL, where it would have to be percent-encoded.
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    # Without this, each replica would generate a different admin token.
    ONWARD_ADMIN_TOKEN: ${ADMIN_TOKEN:?Set ADMIN_TOKEN, which opens the inspector}
  depends_on:
    database:
      condition: service_healthy
  stop_grace_period: 10m  # Lets streamed replies finish.
  restart: unless-stopped

services:
  onward-1: *replica
  onward-2: *replica

  database:
    image: postgres:17
    environment:
      POSTGRES_USER: onward
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=onward]
      interval: 2s
      retries: 30
    volumes:
      - database:/var/lib/postgresql/data
    restart: unless-stopped

  balancer:
    image: nginx:stable-alpine
    configs:
      - source: balancer
        target: /etc/nginx/conf.d/default.conf
    ports:
      - 127.0.0.1:8787:8787
    depends_on:  # nginx resolves the replicas' addresses only once, so it restarts when they do.
      onward-1: {condition: service_started, restart: true}
      onward-2: {condition: service_started, restart: true}
    restart: unless-stopped

configs:
  balancer:
    content: |
      upstream onward {
        server onward-1:8787;
        server onward-2:8787;
        keepalive 64;
      }
      server {
        listen 8787;
        client_max_body_size 128m;
        underscores_in_headers on;  # Some agents name their session in a `session_id` header.
        location / {
          proxy_pass http://onward;
          proxy_http_version 1.1;
          proxy_set_header Connection "";
          proxy_set_header Host $$http_host;
          proxy_buffering off;
          proxy_connect_timeout 2s;
          proxy_read_timeout 1000s;
        }
      }

volumes:
  database:
