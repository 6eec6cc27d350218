"""AWS's signer, with dummy credentials, against a local broker that behaves as MSK does."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from banditd_sim.demo.process import free_port
from banditd_sim.live.sender import Sender
from tests.support.kafka_server import KafkaServer, java, kafka_jars
from tests.support.rig import Rig, eventually, traffic
from tests.support.topics import cleanup_policy

SHORT_TOKENS = (
    "from aws_msk_iam_sasl_signer import MSKAuthTokenProvider as signer;"
    " signer.DEFAULT_TOKEN_EXPIRY_SECONDS = 3"
)
TOKENS_START = "aHR0cHM6Ly9rYWZrYS5"  # a signed URL, in base64


@pytest.fixture(autouse=True)
def dummy_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)


def test_every_client_signs_in_with_iam_and_renews_its_token(own, tmp_path, redis_url):
    source = Path(__file__).with_name("LikeMsk.java")
    javac = java().resolve().with_name("javac")
    subprocess.run([javac, "-cp", f"{kafka_jars()}/*", "-d", tmp_path, source], check=True)
    address, oauth = f"127.0.0.1:{free_port()}", "listener.name.iam.oauthbearer"
    settings = {
        "listeners": f"IAM://{address}",
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,IAM:SASL_PLAINTEXT"
        ),
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        f"{oauth}.sasl.jaas.config": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;"
        ),
        f"{oauth}.sasl.server.callback.handler.class": "LikeMsk",
        "connections.max.reauth.ms": 3000,
        "create.topic.policy.class.name": "LikeMsk",
    }
    rig = own(Rig(tmp_path, own(KafkaServer(tmp_path, settings)).brokers, redis_url))
    client = {"security.protocol": "SASL_PLAINTEXT"}
    rig.settings["kafka"] |= {"brokers": address, "client": client, "msk_iam_region": "us-east-2"}
    assert "invalid_token" in rig.command("check").stderr

    rig.settings["kafka"]["msk_iam_region"] = "eu-west-1"
    client["debug"] = "security,conf"
    rig.start(prelude=SHORT_TOKENS)
    del client["debug"]
    time.sleep(6)  # until every client's first token is refused
    rig.send_tallied(traffic(1000))
    sender = Sender(rig.config)
    sender.send_raw("garbage")
    sender.finish()
    rig.assert_exact()
    eventually(lambda: rig.latest_on_topic() == rig.allocation())
    eventually(lambda: rig.read_topic(rig.config.dead_letters_topic))
    assert cleanup_policy(rig, rig.config.allocations_topic) == "compact"
    assert "OAUTHBEARER" in rig.logs()
    for words in ("invalid_token", "dummy-secret", TOKENS_START):
        assert words not in rig.logs()
