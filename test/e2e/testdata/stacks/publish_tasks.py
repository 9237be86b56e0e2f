"""Sends a plain task, a compressed one and a chain, each to its queue: publish_tasks.py BROKER QUEUE QUEUE QUEUE"""

import sys

from celery import Celery

broker, plain, compressed, chained = sys.argv[1:]
app = Celery(broker=broker, broker_transport_options={"confirm_publish": True})
app.send_task("shop.charge", args=[17], kwargs={"note": "café"}, task_id="task-1", queue=plain)
app.send_task("shop.ship", args=[18], kwargs={"to": "Zürich"}, task_id="task-2", queue=compressed, compression="gzip")

# The second task travels inside the first, for the worker to publish.
first = app.signature("shop.pack", args=[19], task_id="task-3", queue=chained)
(first | app.signature("shop.mail", queue=chained)).apply_async()
