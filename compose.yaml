# RabbitMQ, the supervisor and a sample handler, for trying things out: docker compose up --build
# The passwords here are public, so every port is published on loopback only.
name: amqp-supervisor

x-webhook-secret: &webhook-secret whsec_c2FtcGxlLXNlY3JldC1mb3ItdGhlLWNvbXBvc2UtZmlsZQ==

services:
  rabbitmq:
    image: rabbitmq:4.2-management
    hostname: rabbitmq # the node keeps its data under this name
    environment:
      RABBITMQ_DEFAULT_USER: demo
      RABBITMQ_DEFAULT_PASS: demo
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672
    volumes:
      - rabbitmq:/var/lib/rabbitmq

  handler:
    image: python:3.12-alpine
    command: [python3, -u, /app/handler.py]
    init: true
    user: "65532:65532"
    environment:
      HOST: 0.0.0.0
      WEBHOOK_SECRET: *webhook-secret
    volumes:
      - ./examples/python:/app:ro

  supervisor:
    build: .
    depends_on: [rabbitmq, handler] # it waits for both by itself; this makes it stop before them
    restart: unless-stopped
    stop_grace_period: 30s # above shutdown_timeout
    mem_limit: 512m # memory_limit follows this
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      SUPERVISOR_CONFIG: /etc/amqp-supervisor/compose.yaml
      SUPERVISOR_BROKER__URLS: amqp://demo:demo@rabbitmq:5672/
      SUPERVISOR_ADMIN_TOKEN: demo
      HANDLER_URL: http://handler:3000/orders
      WEBHOOK_SECRET: *webhook-secret
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      # The folder, because a mounted file goes stale when an editor replaces it.
      - ./configs:/etc/amqp-supervisor:ro
      # For bodies that do not fit in memory. A tmpfs would count as memory.
      - parked:/tmp

volumes:
  parked:
  rabbitmq:
