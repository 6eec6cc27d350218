"""What each port serves, and what it refuses."""

import socket
from urllib.parse import quote

import pytest
from starlette.responses import Response
from starlette.routing import Route

from banditd.web import connection, edge_routes
from tests.edges.allocations import allocation
from tests.web.site import CHECKOUT, many, running_site

BULK = "/ofrep/v1/evaluate/flags"


async def measure(request):
    return Response(str(len(await request.body())))


async def deny(request):
    return Response(status_code=401)


async def fail(request):
    raise RuntimeError("a secret")


@pytest.fixture(scope="module")
def server():
    routes = [Route(f"/{each.__name__}", each, methods=["PUT"]) for each in (measure, deny, fail)]
    with running_site(routes) as site:
        yield site


@pytest.fixture
def site(server):
    server.publish(CHECKOUT)
    return server


def test_no_route_of_the_operators_is_on_the_edge_port_whatever_the_host_header_says(site):
    host = {"host": f"127.0.0.1:{site.port}"}
    for method, path in [("PUT", "/measure"), ("GET", "/v1/status"), ("GET", "/healthz")]:
        assert site.operators.request(method, path).status_code == 200
        reply = site.edges.request(method, path, headers=host)
        assert (reply.status_code, reply.json()) == (404, {"error": "there is no such path"})


def test_the_edge_port_alone_has_cors_and_has_it_on_errors_too(site):
    for method, path in [("GET", "/v1/allocations"), ("GET", "/nowhere"), ("OPTIONS", BULK)]:
        assert site.edges.request(method, path).headers["access-control-allow-origin"] == "*"
        assert "access-control-allow-origin" not in site.operators.request(method, path).headers
    assert site.edges.options(BULK).status_code == 200
    exposed = site.edges.get("/api/features/banditd").headers["access-control-expose-headers"]
    assert exposed == "etag, x-sse-support"


def test_errors_are_json_and_a_failure_does_not_tell_its_cause(site):
    wrong_method = site.operators.delete("/v1/allocations")
    assert wrong_method.status_code == 405
    assert "GET" in wrong_method.headers["allow"]
    assert "DELETE" in wrong_method.json()["error"]
    assert site.operators.get("/healthz/").json() == {"error": "there is no such path"}
    failure = site.operators.put("/fail", headers={"connection": "close"})
    assert failure.status_code == 500
    assert "secret" not in failure.json()["error"]


@pytest.mark.parametrize("name", ["a/b/", "/", '50% "off"? #1', "é 😀", "%2F"])
def test_any_name_has_a_path(site, name):
    site.publish(allocation({"A": 10_000}, name=name))
    path = quote(name, safe="")
    assert site.edges.get(f"/v1/allocations/{path}").json()["experiment"] == name
    flag = site.edges.post(f"{BULK}/{path}", json={"context": {"targetingKey": "u"}})
    assert (flag.json()["key"], flag.json()["value"]) == (name, "A")


@pytest.mark.parametrize(
    "path", ["/v1/allocations/checkout", "/v1/allocations", "/api/features/banditd"]
)
def test_an_etag_holds_until_the_weights_change_and_head_has_it_too(site, path):
    first, head = site.edges.get(path), site.edges.head(path)
    for name in ("etag", "content-length", "content-type", "cache-control"):
        assert head.headers[name] == first.headers[name]
    known = {"if-none-match": first.headers["etag"]}
    site.publish(CHECKOUT)
    assert site.edges.get(path, headers=known).status_code == 304
    site.publish(allocation({"A": 10_000}, after=CHECKOUT))
    assert site.edges.get(path, headers=known).status_code == 200


@pytest.mark.parametrize("path", ["/v1/allocations", "/api/features/banditd"])
def test_a_payload_is_compressed_for_those_who_ask_under_an_etag_of_its_own(site, path):
    site.publish(*many(50))

    def get(encoding, etag=""):
        return site.edges.get(path, headers={"accept-encoding": encoding, "if-none-match": etag})

    plain, gzipped = get("identity"), get("br, gzip;q=0.5")
    assert "content-encoding" not in {*plain.headers, *get("gzip;q=0, br").headers}
    assert gzipped.content == plain.content
    assert gzipped.num_bytes_downloaded < len(plain.content) / 5
    assert get("identity", gzipped.headers["etag"]).status_code == 200
    unchanged = get("gzip", gzipped.headers["etag"])
    assert unchanged.status_code == 304
    assert {each.headers["vary"] for each in (plain, gzipped, unchanged)} == {"accept-encoding"}


def test_the_payload_is_built_once_for_each_change_however_many_ask(site, monkeypatch):
    builds, features = [], edge_routes.features
    monkeypatch.setattr(edge_routes, "features", lambda *a: builds.append(a) or features(*a))
    for count in (1, 1, 2, 2):
        site.publish(*many(count))
        for _ in range(3):
            assert len(site.edges.get("/api/features/banditd").json()["features"]) == count
            with site.edges.stream("GET", "/sub/banditd") as stream:
                assert next(stream.iter_lines()) == "event: features"
    assert len(builds) == 2


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_may_have_1_mib_for_operators_and_64_kib_for_edges(site, chunked):
    def body(size):
        padded = b"{}".ljust(size)
        return iter([padded]) if chunked else padded

    assert site.operators.put("/measure", content=body(1 << 20)).text == str(1 << 20)
    assert site.edges.post(BULK, content=body(64 << 10)).status_code == 200
    for excess in (1, 300_000):
        refusals = {
            1 << 20: site.operators.put("/measure", content=body((1 << 20) + excess)),
            64 << 10: site.edges.post(BULK, content=body((64 << 10) + excess)),
        }
        for limit, refusal in refusals.items():
            assert refusal.status_code == 413
            assert f"over {limit} bytes" in refusal.json()["error"]


def test_a_huge_body_is_refused_before_it_is_sent_and_cut_off_if_it_is(site):
    with site.connect(b"PUT /measure HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n", site.port) as c:
        assert c.recv(4096).startswith(b"HTTP/1.1 413")
        with pytest.raises(ConnectionError):
            c.sendall(bytes(64 << 20))


def test_a_body_that_the_route_ignores_leaves_the_connection_usable(site):
    denied = site.operators.put("/deny", content=bytes(1 << 20))
    following = site.operators.get("/healthz")
    assert (denied.status_code, following.status_code) == (401, 200)
    assert following.extensions["network_stream"] is denied.extensions["network_stream"]


@pytest.mark.parametrize("end", [b"", b"\r\n\r\n", b"\r\nContent-Length: 2\r\n\r\n{}"])
def test_headers_over_64_kib_are_refused_on_the_port_that_takes_larger_bodies(site, end, caplog):
    with site.connect(b"PUT /measure HTTP/1.1\r\nX: " + b"x" * 66_000 + end, site.port) as client:
        assert client.makefile("rb").read().startswith(b"HTTP/1.1 431")
    assert site.operators.get("/healthz").status_code == 200
    assert not caplog.records


def test_a_slow_or_abandoned_body_is_dropped_and_logs_nothing(site, monkeypatch, caplog):
    monkeypatch.setattr(connection, "MAX_REQUEST_SECONDS", 0.2)
    begun = b"POST %s HTTP/1.1\r\nContent-Length: 9\r\n\r\n{" % BULK.encode()
    with site.connect(begun) as slow, site.connect(begun) as abandoned:
        abandoned.shutdown(socket.SHUT_WR)
        assert slow.recv(1) == abandoned.recv(1) == b""
    assert site.operators.get("/healthz").status_code == 200
    assert not caplog.records
