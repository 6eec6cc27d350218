"""Serves an ASGI application from a thread."""

import resource
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from threading import Thread
from typing import Any

import uvicorn

from banditd.errors import UserError
from banditd.web.connection import LimitedConnection, Pool
from banditd_schemas.limits import MAX_CONNECTIONS, MAX_IDLE_SECONDS

_RESERVED_FILES = 1024  # for Kafka and Redis, which take a few for each broker and node


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UserError(f"http: cannot listen on {host}:{port}: {error.strerror}") from None


@contextmanager
def serving(app: Any, listeners: list[socket.socket]) -> Iterator[None]:
    """The first listener is the operators'. A second is the edges'."""
    protocol: Any = partial(LimitedConnection, _pools(listeners, _raise_file_limit()))
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=protocol,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=MAX_IDLE_SECONDS,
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


def _raise_file_limit() -> int:
    """Containers often start with a soft limit of 1,024, far below the hard one."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS calls its hard limit infinite, and refuses a soft limit as high.
    soft = MAX_CONNECTIONS + _RESERVED_FILES if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _pools(listeners: list[socket.socket], files: int) -> dict[int, Pool]:
    connections = min(files - min(files // 2, _RESERVED_FILES), MAX_CONNECTIONS)
    port, *edge_ports = (listener.getsockname()[1] for listener in listeners)
    if not edge_ports:
        return {port: Pool(connections)}
    for_operators = connections // 8
    return {port: Pool(for_operators), edge_ports[0]: Pool(connections - for_operators)}
