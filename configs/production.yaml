# yaml-language-server: $schema=schema.json
#
# A cluster over TLS, with secrets from the environment. docs/reference/configuration.md has every key.
# Try it with: supervisor check --config configs/production.yaml

broker:
  urls:
    - amqps://rabbit-0.rabbit:5671/shop
    - amqps://rabbit-1.rabbit:5671/shop
    - amqps://rabbit-2.rabbit:5671/shop
  username: ${RABBITMQ_USER:-supervisor}
  password: ${RABBITMQ_PASSWORD} # or password_file, for a token that is renewed
  # tls: {ca_file: /etc/supervisor/ca.pem}   # for a private CA
  # Only read, to find the policies that can lose messages. The user needs the management tag.
  management: {url: "https://rabbit.rabbit:15671"}

http:
  listen: ":8080"
  admin_token: ${ADMIN_TOKEN:-} # turns on pause, resume and the dead-letter routes

log: {level: info, format: json}

# Keep this above handler.timeout, and below the pod's terminationGracePeriodSeconds.
shutdown_timeout: 25s

exchanges:
  - {name: shop, type: topic}

defaults:
  type: quorum
  concurrency: auto # as many requests at once as each handler can take
  arguments:
    # Otherwise RabbitMQ 4 drops a message that was handed back 20 times.
    x-delivery-limit: 2147483647
  retry:
    delays: [2s, 30s, 5m]
    max_attempts: 10
  handler:
    timeout: 20s
    signing_secrets: ["${WEBHOOK_SECRET}"] # whsec_...; list the old and the new while rotating

queues:
  # The usual case: parallel requests, retries through wait queues, a dead queue.
  - name: orders.created
    bindings:
      - {exchange: shop, routing_key: order.created}
    handler:
      url: http://orders.shop.svc:3000/events/order-created
      on_status: {409: ack} # the handler has it already

  # Jobs that take up to an hour: the handler answers 202 until one is done.
  - name: reports.requested
    bindings:
      - {exchange: shop, routing_key: report.requested}
    retry: {delays: [10s, 1m], give_up_after: 3h}
    handler:
      url: http://reports-headless.shop.svc:3000/render # each pod's address is used
      on_status: {202: later}

  # In order for each account, also across replicas.
  - name: ledger.entries
    bindings:
      - {exchange: shop, routing_key: "payment.*"}
    order_by: header:account-id
    single_active_consumer: true
    retry: {delays: [1s, 10s], max_attempts: 20} # retried in place, so within the consumer timeout
    handler:
      url: http://ledger.shop.svc:3000/entries
      format: json

  # Many messages in each request, at a pace that the handler can take.
  - name: search.updates
    bindings:
      - {exchange: shop, routing_key: "product.#"}
    concurrency: 2
    batch: {size: 100, wait: 200ms}
    total_rate_limit: 20
    handler:
      url: http://search.shop.svc:3000/bulk

  # Another team's queue, with a dead-letter exchange of its own, to which dead letters are published.
  - name: legacy.invoices
    declare: false
    arguments: {x-dead-letter-exchange: legacy.dlx, x-delivery-limit: 1000} # what its owner has set
    retry: {mode: memory, delays: [5s], max_attempts: 3}
    dead_letter: reject
    handler:
      url: http://invoices.shop.svc:3000/hook
