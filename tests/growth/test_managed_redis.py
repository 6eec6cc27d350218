"""Redis as managed services present it: less in INFO, and options in the URL."""

import re
import select
import socket
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread

import msgspec
import pytest
import trustme

from banditd.errors import Unavailable, UserError
from banditd.store.connection import Store
from banditd_schemas.config import Config
from banditd_sim.demo.process import free_port
from banditd_sim.demo.redis_server import RedisServer
from tests.support.rig import Rig, traffic
from tests.support.topologies import client


def store(url, sentinels=()):
    settings = {
        "kafka": {"brokers": "unused", "topics": "events"},
        "redis": {"url": url, "sentinels": sentinels},
    }
    return Store(msgspec.convert(settings, Config))


@contextmanager
def hiding(server, fields):
    """The URL of a proxy that renames these fields of INFO, keeping each reply's length."""
    names = re.compile(rb"(?<=\n)(%b)(?=:)" % fields.encode())

    class Relay(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", server.port)) as redis, suppress(OSError):
                while True:
                    source = select.select([self.request, redis], [], [])[0][0]
                    if not (data := source.recv(1 << 20)):
                        return
                    if source is redis:
                        self.request.sendall(names.sub(lambda name: b"x" * len(name[0]), data))
                    else:
                        redis.sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.daemon_threads = True
        Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"redis://127.0.0.1:{proxy.server_address[1]}/0"
        proxy.shutdown()


def test_a_redis_whose_info_has_no_memory_fields_is_checked_and_counts(own, tmp_path, brokers):
    url = own(hiding(own(RedisServer(tmp_path)), r"\w*memory\w*|redis_version"))
    rig = own(Rig(tmp_path, brokers, url))
    rig.start()
    rig.send_tallied(traffic(500))
    rig.assert_exact()
    assert rig.metric("redis_used_bytes") == rig.metric("redis_max_bytes") == 0
    assert "does not report its eviction policy" in rig.logs()
    done = rig.command("check")
    assert done.returncode == 0, done.stderr


def test_what_info_does_report_is_still_used(own, tmp_path):
    server = own(RedisServer(tmp_path, "--maxmemory", 10**8, "--maxmemory-policy", "allkeys-lru"))
    without_policy = store(own(hiding(server, "maxmemory_policy")))
    without_policy.refuse_eviction()
    assert without_policy.memory()[0]["maxmemory"] == 10**8
    with pytest.raises(UserError, match="allkeys-lru"):
        store(own(hiding(server, "used_memory"))).refuse_eviction()


def test_ssl_true_means_tls_and_options_apply_with_or_without_sentinel(own, tmp_path):
    authority, ca, pem, port = trustme.CA(), tmp_path / "ca.pem", tmp_path / "s.pem", free_port()
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    tls = "--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem
    server = own(RedisServer(tmp_path, *tls, "--tls-auth-clients", "no"))
    sentinel = own(RedisServer(tmp_path, "--sentinel"))
    for name, monitored in (("plain", server.port), ("tls", port)):
        client(sentinel).execute_command("SENTINEL", "MONITOR", name, "127.0.0.1", monitored, 1)
    sentinels = [f"{sentinel.url}?socket_timeout=3"]
    secure = f"?ssl=true&ssl_ca_certs={ca}&ssl_cert_reqs=CERT_REQUIRED&socket_timeout=10"
    assert store(f"redis://127.0.0.1:{port}{secure}").one("PING")
    assert store(f"redis://tls/0{secure}", sentinels).one("PING")
    for plain in ((server.url,), ("redis://plain/0", sentinels)):
        with pytest.raises(Unavailable):
            store(f"{plain[0]}?ssl=true&socket_timeout=0.3&socket_connect_timeout=0.3", *plain[1:])
        hasty = store(f"{plain[0]}?ssl=false&socket_timeout=0.5&protocol=2", *plain[1:])
        with pytest.raises(Unavailable, match="Timeout"):
            hasty.one("BLPOP", "nothing", 3)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("?retry_on_timeout=true", "option retry_on_timeout is not supported"),
        ("?decode_responses=sesame", "option decode_responses is not supported"),
        ("?tls=true", "option tls is not supported"),
        ("?protocol=3", "option protocol must be 2"),
        ("?socket_timeout=sesame", "option socket_timeout must be"),
        ("?socket_timeout=nan", "option socket_timeout must be"),
        ("?ssl", "option ssl must be true or false"),
        ("?ssl=true&ssl=false", "option ssl is given twice"),
        ("?ssl_ca_certs=sesame", "option ssl_ca_certs needs rediss://"),
        ("?ssl=true&ssl_keyfile=sesame", "option ssl_keyfile needs ssl_certfile"),
        ("?password=open&sesame=1", "option after the password"),
        ("?password=open#sesame&ssl=true", "not a valid URL"),
        ("&ssl=true", "not a valid URL"),
    ],
)
def test_other_options_are_refused_by_name_and_tell_no_secret(redis_url, rest, message):
    url = redis_url.replace("//", "//user:sesame@") + rest
    for setting, given in (("url", (url,)), ("sentinels", ("redis://main", [url]))):
        with pytest.raises(UserError, match=f"^redis.{setting}: .*{message}") as refusal:
            store(*given)
        assert "sesame" not in str(refusal.value)
