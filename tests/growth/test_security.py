"""TLS, passwords, and no more rights than docs/operations.md lists."""

import pytest
import trustme
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from banditd.kafka.cluster import Cluster
from banditd_sim.demo.process import free_port
from banditd_sim.demo.redis_server import RedisServer
from banditd_sim.demo.topics import create_topics
from tests.support.kafka_server import KafkaServer
from tests.support.manual import kafka_rights, redis_user
from tests.support.rig import Rig, eventually, traffic, wait_for

PASSWORD, WRONG = "open-sesame-41", "close-sesame-42"


@pytest.fixture
def pems(tmp_path):
    """The files of an authority, and of a server's key and certificate."""
    authority, files = trustme.CA(), (tmp_path / "ca.pem", tmp_path / "server.pem")
    authority.cert_pem.write_to_path(files[0])
    server = authority.issue_cert("127.0.0.1")
    key = load_pem_private_key(server.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())  # for Java
    files[1].write_bytes(pkcs8 + server.cert_chain_pems[0].bytes())
    return files


def assert_works_and_tells_no_secret(rig):
    replica = rig.start()
    rig.send_tallied(traffic(3000))
    rig.send(["garbage"])
    rig.assert_exact()
    eventually(lambda: rig.latest_on_topic() == rig.allocation())
    assert list(Cluster(rig.config).ends([f"{rig.config.dead_letters_topic}:0"]).values()) == [1]
    said = replica.get("/metrics").decode() + replica.get("/v1/status").decode()
    for words in ("check", "status", "skip-lost", "pause checkout", "delete checkout --yes"):
        done = rig.command(*words.split())
        assert done.returncode == 0, done.stderr
        said += done.stdout + done.stderr
    replica.stop()
    assert "WARNING" not in rig.logs()
    assert PASSWORD not in said + rig.logs()


def refusal(rig):
    done = rig.command("check")
    assert done.returncode == 1
    assert "sesame" not in done.stdout + done.stderr
    return done.stderr


def test_redis_over_tls_with_the_least_rights(own, tmp_path, brokers, pems):
    port = free_port()
    files = "--tls-cert-file", pems[1], "--tls-key-file", pems[1]
    server = own(RedisServer(tmp_path, "--tls-port", port, "--tls-auth-clients", "no", *files))
    rig = own(Rig(tmp_path, brokers, server.url))
    rig.redis.execute_command(*redis_user(rig.namespace, PASSWORD))

    def connect(password, options=f"?ssl_ca_certs={pems[0]}"):
        rig.settings["redis"]["url"] = f"rediss://banditd:{password}@127.0.0.1:{port}/1{options}"

    connect(WRONG)
    assert "invalid username-password" in refusal(rig)
    connect(PASSWORD, "")
    assert "certificate verify failed" in refusal(rig)
    connect(PASSWORD)
    assert_works_and_tells_no_secret(rig)


def test_kafka_with_scram_over_tls_and_the_least_rights(own, tmp_path, redis_url, pems):
    address = f"127.0.0.1:{free_port()}"
    settings = {
        "listeners": f"SASL_SSL://{address}",
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL"
        ),
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
            "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": pems[1],
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    user = "--add-scram", f"SCRAM-SHA-512=[name=banditd,password={PASSWORD}]"
    kafka = own(KafkaServer(tmp_path, settings, user))
    rig = own(Rig(tmp_path, kafka.brokers, redis_url))
    create_topics(
        kafka.brokers, {rig.config.allocations_topic: 1, rig.config.dead_letters_topic: 1}
    )
    rig.settings["kafka"]["brokers"] = address
    rig.settings["kafka"]["client"] = client = {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(pems[0]),
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": "banditd",
        "sasl.password": WRONG,
    }
    assert "Authentication failed" in refusal(rig)
    client["sasl.password"] = PASSWORD
    client["debug"] = "all"
    said = refusal(rig)
    assert "authorization failed" in said.splitlines()[-1]
    assert "DEBUG SASL" in said
    del client["debug"]

    del rig.settings["kafka"]["group"]  # the rights name the default group of 0.1.0 alone
    bindings = [
        AclBinding(
            ResourceType[kind.upper()],
            "banditd" if kind == "group" else name,
            ResourcePatternType.LITERAL,
            "User:banditd",
            "*",
            AclOperation[operation.upper()],
            AclPermissionType.ALLOW,
        )
        for kind, name, operation in kafka_rights(rig.namespace, rig.topic)
    ]
    wait_for(rig.admin.create_acls(bindings))
    assert_works_and_tells_no_secret(rig)
    assert "so 'banditd' is used" in rig.logs()
    assert "cannot check that the topic" in rig.logs()
