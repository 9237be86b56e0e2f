# Consumes "orders" from a RabbitMQ on localhost, and posts each message to the handler.
queues:
  - name: orders
    concurrency: auto   # as many requests at once as the handler can take
    handler:
      url: http://localhost:3000/orders
