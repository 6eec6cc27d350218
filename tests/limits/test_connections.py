"""Many edges keep their connections, and too many take nothing from anyone else."""

import resource
import socket
import time
from urllib.parse import urlsplit

import psutil
import pytest

from banditd.web import connection
from banditd.web.server import listen, serving
from banditd_sim.demo.process import free_port
from banditd_sim.demo.redis_server import RedisServer
from tests.support.rig import Rig, traffic, used_bytes
from tests.support.topologies import frozen


@pytest.fixture
def connect(own):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 12_000), hard))
    return lambda port: own(socket.create_connection(("127.0.0.1", port), 30))


def answers(*edges, path="/v1/allocations"):
    for edge in edges:
        edge.sendall(f"HEAD {path} HTTP/1.1\r\nHost: banditd\r\n\r\n".encode())
    return all(edge.recv(4096).startswith(b"HTTP/1.1 200") for edge in edges)


def start(rig, soft, hard, edge_port):
    """The replica, its operators' port, and the port for edges."""
    if edge_port:
        rig.settings["http"] = {"edge_port": edge_port}
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, ({soft}, {hard}))"
    replica = rig.start(prelude=limit)
    port = urlsplit(replica.url).port
    return replica, port, edge_port or port


def assert_reconnects_to_redis_and_counts(rig):
    rig.redis.client_kill_filter(_type="normal", skipme=True)
    rig.send_tallied(traffic(500))
    rig.assert_exact()
    assert "open files" not in rig.logs()


@pytest.fixture
def rig(own, tmp_path, brokers):
    """With a Redis of its own, whose clients it can cut off."""
    return own(Rig(tmp_path, brokers, own(RedisServer(tmp_path)).url))


def test_ten_thousand_edges_keep_their_connections_under_a_soft_limit_of_1024(rig, connect):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    replica, port, edge_port = start(rig, 1024, hard, free_port())
    before, edges = used_bytes(replica), []
    for _ in range(20):
        edges += [connect(edge_port) for _ in range(500)]
        assert answers(*edges[-500:])
    assert answers(connect(port), path="/healthz")
    assert_reconnects_to_redis_and_counts(rig)
    assert answers(*edges)
    assert used_bytes(replica) - before < 200 << 20


@pytest.mark.parametrize("ports", [1, 2])
def test_more_edges_than_files_starve_neither_probes_nor_counting(rig, connect, ports):
    replica, port, edge_port = start(rig, 256, 256, free_port() if ports == 2 else None)
    operator = connect(port)
    assert answers(operator, path="/healthz")
    with frozen(replica):  # so that they all arrive at once
        edges = [connect(edge_port) for _ in range(1000)]
    assert answers(edges[-1])
    assert edges[0].recv(1) == b""
    assert answers(operator if ports == 2 else connect(port), path="/healthz")
    assert psutil.Process(replica.child.pid).num_fds() < 230
    assert_reconnects_to_redis_and_counts(rig)


def test_an_idle_connection_outlasts_the_time_that_a_request_may_take(connect, monkeypatch):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})

    monkeypatch.setattr(connection, "MAX_REQUEST_SECONDS", 1)
    port = free_port()
    with serving(app, [listen("127.0.0.1", port)]):
        edge = connect(port)
        assert answers(edge)
        time.sleep(6)  # past uvicorn's own default too
        assert answers(edge)
        edge.sendall(b"GET /never-finished")
        assert edge.recv(1) == b""
