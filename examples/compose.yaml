# One Onward that stores its sessions in SQLite. From the repository's root:
#
#   ONWARD_UPSTREAM=openai docker compose -f examples/compose.yaml up --build
#
# Then set your client's base URL to http://127.0.0.1:8787/v1.
name: onward
services:
  onward:
    build: ..
    environment:
      ONWARD_UPSTREAM: ${ONWARD_UPSTREAM:?set it to the base URL that your agent used until now}
    ports:
      - "127.0.0.1:8787:8787"
    extra_hosts:
      - host.docker.internal:host-gateway  # Lets Onward reach a model server on the host.
    volumes:
      - store:/data
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    restart: unless-stopped
    stop_grace_period: 10m  # Lets streamed replies finish.
volumes:
  store:
