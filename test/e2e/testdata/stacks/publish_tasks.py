"""Sends a plain task to one queue and a compressed one to another: publish_tasks.py BROKER QUEUE QUEUE"""

import sys

from celery import Celery

broker, plain, compressed = sys.argv[1:]
app = Celery(broker=broker, broker_transport_options={"confirm_publish": True})
app.send_task("shop.charge", args=[17], kwargs={"note": "café"}, task_id="task-1", queue=plain)
app.send_task("shop.ship", args=[18], kwargs={"to": "Zürich"}, task_id="task-2", queue=compressed, compression="gzip")
