"""Serves an ASGI application from a thread."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread
from typing import Any

import uvicorn

from banditd.errors import UserError
from banditd.web.connection import LimitedConnection


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UserError(f"http: cannot listen on {host}:{port}: {error.strerror}") from None


@contextmanager
def serving(app: Any, listeners: list[socket.socket]) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=LimitedConnection,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    thread = Thread(target=server.run, args=(listeners,), name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
