# A server with the extension, and a refresh every five minutes:
#   POSTGRES_PASSWORD=... docker compose -f docker/compose.yaml up --detach
name: pg-retrace

x-image: &image
  build:
    context: ..
    dockerfile: docker/Dockerfile
  restart: unless-stopped

services:
  db:
    <<: *image
    environment:
      POSTGRES_DB: retrace
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the user postgres}
    ports:
      - "127.0.0.1:5432:5432"
    shm_size: 1gb
    volumes:
      - data:/var/lib/postgresql
    healthcheck:
      # Over TCP, on which the server does not listen while it is first set up.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 5s
      start_period: 2m

  refresh:
    <<: *image
    init: true
    user: postgres
    entrypoint: [sh, -c, "while true; do pg-retrace refresh; sleep 300; done"]
    environment:
      RETRACE_DSN: host=db user=postgres dbname=retrace
      PGPASSWORD: ${POSTGRES_PASSWORD}
    depends_on:
      db:
        condition: service_healthy

volumes:
  data:
