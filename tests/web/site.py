"""The real HTTP server on both ports, over a view that the test sets."""

import socket
from contextlib import contextmanager

import httpx
import msgspec

from banditd.web.app import build_app
from banditd.web.server import listen, serving
from banditd.web.view import View
from banditd.web.vitals import Vitals
from banditd_schemas.config import Config, Http, Kafka, Redis
from banditd_schemas.status import EventCounts, Status
from tests.edges.allocations import allocation

CHECKOUT = allocation({"A": 2000, "B": 3000, "C": 5000}, mobile={"A": 8000, "B": 1000, "C": 1000})


def many(count):
    return [msgspec.structs.replace(CHECKOUT, experiment=f"e{i}") for i in range(count)]


class Site:
    def __init__(self, port, edge_port):
        self.port, self.edge_port = port, edge_port
        self.url = f"http://127.0.0.1:{edge_port}"
        self.edges = httpx.Client(base_url=self.url, verify=False)  # loading certificates is slow
        self.operators = httpx.Client(base_url=f"http://127.0.0.1:{port}", verify=False)
        self.publish(CHECKOUT)

    def publish(self, *allocations):
        by_name = {each.experiment: each for each in allocations}
        documents = {name: msgspec.json.encode(each) for name, each in by_name.items()}
        self.view = View(Status({}, EventCounts(), {}, []), by_name, documents, 0, {}, [])

    def connect(self, request, port=None):
        connection = socket.create_connection(("127.0.0.1", port or self.edge_port), 10)
        connection.sendall(request)
        return connection


@contextmanager
def running_site(operator_routes=(), **http):
    listeners = [listen("127.0.0.1", 0), listen("127.0.0.1", 0)]
    site = Site(*(each.getsockname()[1] for each in listeners))
    http = Http(port=site.port, edge_port=site.edge_port, **http)
    config = Config(Kafka("unused", "events"), Redis("redis://unused"), http)
    app = build_app(config, lambda: site.view, Vitals(), dict, list(operator_routes))
    with site.edges, site.operators, serving(app, listeners):
        yield site
