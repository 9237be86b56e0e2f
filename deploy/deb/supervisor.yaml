# Saving this file reloads it. Every user can read it, so keep secrets in the file "environment".
# A fuller example: /usr/share/doc/amqp-supervisor/configs/production.yaml
broker:
  urls: ["amqp://localhost:5672/"]
  username: ${RABBITMQ_USER:-guest}
  password: ${RABBITMQ_PASSWORD:-guest}

http:
  listen: 127.0.0.1:8080
  admin_token: ${ADMIN_TOKEN:-}

# Keep this below the unit's TimeoutStopSec, which is 30s.
shutdown_timeout: 25s

# Without this, or MemoryMax in the unit, memory has no limit.
#memory_limit: 512MiB

queues:
  - name: orders
    handler:
      url: http://localhost:3000/orders
