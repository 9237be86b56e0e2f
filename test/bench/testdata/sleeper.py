"""A WSGI app for gunicorn's sync workers: it sleeps, and prints a line of JSON for each request."""

import json
import os
import socket
import struct
import time
from collections.abc import Callable
from typing import Any

WORK_SECONDS = float(os.environ["WORK_SECONDS"])

# tcpi_state and tcpi_last_data_recv, of Linux's struct tcp_info.
TCP_INFO = struct.Struct("B51xI")
ESTABLISHED = 1


def app(environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
    if environ["REQUEST_METHOD"] != "POST":
        start_response("404 Not Found", [("Content-Length", "0")])
        return []
    began = time.time_ns()
    body = environ["wsgi.input"].read()
    time.sleep(WORK_SECONDS)
    # Requests queue in the kernel, so only it knows when this one came and whether its client left.
    info = environ["gunicorn.socket"].getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO.size)
    state, age_ms = TCP_INFO.unpack(info)
    ended = time.time_ns()
    visit = {
        "body": body.decode(errors="replace"),
        "arrived": min(began, ended - age_ms * 1_000_000),
        "began": began,
        "ended": ended,
        "abandoned": state != ESTABLISHED,
    }
    os.write(1, json.dumps(visit).encode() + b"\n")  # one write, so that workers' lines do not mix
    start_response("200 OK", [("Content-Length", "0")])
    return []


os.write(2, b"worker ready\n")
