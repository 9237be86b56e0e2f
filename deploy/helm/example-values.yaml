# Every feature of the chart. It expects two Secrets: "rabbitmq" with the keys password and url,
# and "supervisor" with admin-token and webhook-secret.
config:
  broker:
    urls: ["amqp://rabbitmq.messaging.svc:5672/"]
    username: supervisor
    password_file: /secrets/rabbitmq/password # read at each dial, so it can be rotated
  http:
    admin_token: ${SUPERVISOR_ADMIN_TOKEN} # the name that commands run by kubectl exec read too
    # admin_tokens: {ann: "${ANN_TOKEN}"} # more of them, from env too; the log names the one that acted
  exchanges:
    - {name: shop, type: topic}
  queues:
    - name: orders.created
      type: quorum
      arguments: {x-delivery-limit: 2147483647}
      bindings:
        - {exchange: shop, routing_key: order.created}
      handler:
        url: http://orders.shop.svc:3000/events
        on_status: {409: ack}
        signing_secrets: ["${WEBHOOK_SECRET}"]

secretFiles: [rabbitmq]
env:
  - name: SUPERVISOR_ADMIN_TOKEN
    valueFrom: {secretKeyRef: {name: supervisor, key: admin-token}}
  - name: WEBHOOK_SECRET
    valueFrom: {secretKeyRef: {name: supervisor, key: webhook-secret}}

serviceMonitor:
  enabled: true

keda:
  enabled: true
  backlog: {orders.created: 500}
  urlSecret: {name: rabbitmq, key: url}
