"""Serves an ASGI application from a thread."""

import asyncio
import resource
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread
from typing import Any

import uvicorn
import uvloop
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from banditd.errors import UserError
from banditd.web.connection import Connection, Pool
from banditd.web.exchange import with_limits
from banditd_schemas.limits import (
    MAX_CONNECTIONS,
    MAX_IDLE_SECONDS,
    MAX_OPERATOR_BODY_BYTES,
    MAX_REQUEST_BYTES,
)

_RESERVED_FILES = 1024  # for Kafka and Redis, which take a few for each broker and node


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UserError(f"http: cannot listen on {host}:{port}: {error.strerror}") from None


@contextmanager
def serving(app: ASGIApp, listeners: list[socket.socket]) -> Iterator[None]:
    """The first listener is the operators'. A second is the edges'."""
    pools = _pools(listeners, _raise_file_limit())
    config = uvicorn.Config(
        with_limits(app, pools),
        interface="asgi3",
        http=_protocol(pools),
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
    thread = Thread(
        target=uvloop.run, args=(_serve(server, listeners, pools),), name="http", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def _protocol(pools: dict[int, Pool]) -> Any:
    """What uvicorn calls for each connection: its own protocol, inside ours."""
    return lambda **arguments: Connection(HttpToolsProtocol(**arguments), pools)


async def _serve(
    server: uvicorn.Server, listeners: list[socket.socket], pools: dict[int, Pool]
) -> None:
    """uvicorn stops listening and then waits for responses to end, which streams never do."""
    running = asyncio.create_task(server.serve(listeners))
    while not running.done():
        await asyncio.wait([running], timeout=0.1)
        if all(listener.fileno() == -1 for listener in listeners):
            for pool in pools.values():
                pool.end_streams()
    await running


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
        return {port: Pool(connections, MAX_OPERATOR_BODY_BYTES)}
    for_operators = connections // 8
    return {
        port: Pool(for_operators, MAX_OPERATOR_BODY_BYTES),
        edge_ports[0]: Pool(connections - for_operators, MAX_REQUEST_BYTES),
    }
