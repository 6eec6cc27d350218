"""What can be checked of deploy/ without a Docker engine."""

import subprocess
from pathlib import Path

import kubernetes_validate
import msgspec
import yaml

from banditd.settings import load_config
from banditd_sim.demo.programs import conda_package

DEPLOY = Path(__file__).parents[1] / "deploy"


def test_compose_accepts_the_file_and_everything_that_it_mounts_exists():
    compose = next(
        p for p in conda_package("docker-compose").rglob("docker-compose") if p.is_file()
    )
    command = [compose, "-f", DEPLOY / "compose.yaml", "config", "--format", "json"]
    services = msgspec.json.decode(subprocess.check_output(command))["services"]
    mounts = [
        v["source"] for s in services.values() for v in s.get("volumes", []) if v["type"] == "bind"
    ]
    assert mounts
    assert all(Path(mount).exists() for mount in mounts)
    assert "noeviction" in services["redis"]["command"]
    assert load_config(DEPLOY / "banditd.toml").kafka.brokers == "kafka:9092"


def test_the_image_copies_what_exists_and_does_not_run_as_root():
    lines = [line.split() for line in (DEPLOY / "Dockerfile").read_text().splitlines() if line]
    copied = [name for w in lines if w[0] == "COPY" and "--from" not in w[1] for name in w[1:-1]]
    assert copied
    assert all((DEPLOY.parent / name).exists() for name in copied)
    assert ["USER", "10001:10001"] in lines


def test_the_kubernetes_manifests_are_valid(tmp_path, monkeypatch):
    manifests = list(yaml.safe_load_all((DEPLOY / "kubernetes/banditd.yaml").read_text()))
    for manifest in manifests:
        kubernetes_validate.validate(manifest, "1.33", strict=True)
    monkeypatch.setenv("REDIS_URL", "rediss://redis")
    monkeypatch.setenv("KAFKA_PASSWORD", "secret")
    (tmp_path / "c.toml").write_text(manifests[0]["data"]["banditd.toml"])
    http = load_config(tmp_path / "c.toml").http
    (container,) = manifests[1]["spec"]["template"]["spec"]["containers"]
    assert [port["containerPort"] for port in container["ports"]] == [http.port, http.edge_port]
