"""Listens on one socket, and keeps the workers running."""

import functools
import os
import socket
from typing import Any

import jax
import uvicorn
from uvicorn.supervisors import Multiprocess

from dmp_jax.inference.model import Model
from dmp_jax.service.app import make_app

# A worker answers no check of its health until it has imported JAX, which is slow on a busy machine.
_SECONDS_TO_START = 30


def listen(host: str, port: int) -> socket.socket:
    """Opens the socket on an IP address. Connections wait in its queue until a worker is ready."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise ValueError(f"cannot listen on {host}, port {port}: {cause}; choose another") from None
    # Connections inherit this. Without it a reply's body can wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def serve(listener: socket.socket, model: Model, workers: int, token: str | None, **options: Any) -> None:
    """Runs until it is interrupted. A worker that dies is replaced."""
    config = uvicorn.Config(
        # Each worker is sent this model, so that all agree even if its file is replaced meanwhile.
        functools.partial(make_app, jax.device_get(model), token, **options),
        factory=True,
        workers=workers,
        access_log=False,
        server_header=False,
        timeout_worker_healthcheck=_SECONDS_TO_START,
    )
    if workers == 1:
        uvicorn.Server(config).run([listener])
    else:
        Multiprocess(config, sockets=[listener]).run()
