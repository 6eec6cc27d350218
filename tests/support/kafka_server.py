"""Apache Kafka as one KRaft node, run from its Maven artifacts."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from banditd.errors import UserError
from banditd_sim.demo.process import Process, accepts, free_port
from banditd_sim.demo.programs import cached, conda_package, find_program

KAFKA_VERSION = "4.2.1"

QUICK_SINGLE_NODE = {
    "node.id": 1,
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "log.retention.ms": -1,
    "log.message.timestamp.after.max.ms": 2**62,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.consumer.min.heartbeat.interval.ms": 300,
    "group.consumer.heartbeat.interval.ms": 300,
    "group.consumer.min.session.timeout.ms": 3000,
    "group.consumer.session.timeout.ms": 3000,
}


class KafkaServer(Process):
    def __init__(
        self,
        folder: Path,
        settings: dict[str, object] | None = None,
        formatting: Sequence[str] = (),
        *,
        joining: "KafkaServer | None" = None,
    ) -> None:
        """With `joining`, it is one more broker of that node's cluster, and needs a `node.id`."""
        port, controller = free_port(), f"127.0.0.1:{free_port()}"
        self.brokers = f"127.0.0.1:{port}"
        settings = {**QUICK_SINGLE_NODE, **(settings or {})}
        self._voters: str = joining._voters if joining else f"1@{controller}"
        listeners = f"PLAINTEXT://{self.brokers}"
        if joining:
            settings["process.roles"] = "broker"
        else:
            listeners += f",CONTROLLER://{controller}"
        settings["listeners"] = ",".join(
            filter(None, [listeners, str(settings.get("listeners", ""))])
        )
        settings |= {"controller.quorum.voters": self._voters, "log.dirs": folder / "kafka"}
        file = folder / "kafka.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        # Classes in the folder can be the broker's plugins.
        classes = f"{kafka_jars()}/*{os.pathsep}{folder}"
        jvm = [java(), "-Xmx1g", "-XX:+UseSerialGC", "-cp", classes]
        format_storage = ["kafka.tools.StorageTool", "format", "-t", "YmFuZGl0ZC1sb2NhbC0wMQ"]
        _run([*jvm, "-XX:TieredStopAtLevel=1", *format_storage, "-c", file, *formatting])
        command = [*jvm, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "kafka.Kafka", file]
        super().__init__(command, folder / "kafka.log", lambda: accepts(port))


def java() -> Path:
    if found := shutil.which("java"):
        banner = subprocess.run([found, "-version"], capture_output=True, text=True).stderr
        if (version := re.search(r'version "(\d+)', banner)) and int(version[1]) >= 17:
            return Path(found)
    return conda_package("openjdk=17") / "bin" / "java"


def maven(pom: Path, *arguments: str) -> None:
    home = {"JAVA_HOME": str(java().resolve().parent.parent)}
    _run([find_program("mvn", "maven"), "-B", "-q", "-f", pom, *arguments], os.environ | home)


def kafka_jars() -> Path:
    def fetch(folder: Path) -> None:
        folder.mkdir()
        pom = Path(shutil.copy(Path(__file__).with_name("kafka-pom.xml"), folder))
        options = f"-Dkafka.version={KAFKA_VERSION}", f"-DoutputDirectory={folder}"
        maven(pom, "dependency:copy-dependencies", *options)

    return cached(f"kafka-{KAFKA_VERSION}", fetch)


def _run(command: Sequence[object], environment: dict[str, str] | None = None) -> None:
    words = [str(word) for word in command]
    done = subprocess.run(words, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"{Path(words[0]).name} failed: {(done.stdout + done.stderr)[-1500:]}")
