"""Prometheus and promtool, without root."""

import json
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

from banditd_sim.demo.process import Process, accepts, free_port
from banditd_sim.demo.programs import cached, find_program


def promtool():
    """conda-forge's Prometheus has none, so it comes from PATH or out of the system's package."""

    def unpack(folder):
        assert shutil.which("apt-get"), "install Prometheus, so that promtool is on PATH"
        (folder / "lists/partial").mkdir(parents=True)
        apt = [
            "apt-get",
            "-qq",
            "-o",
            f"Dir::State::Lists={folder}/lists",
            "-o",
            f"Dir::Cache={folder}",
        ]
        subprocess.run([*apt, "update"], check=True)
        # Newer releases package it apart.
        if subprocess.run([*apt, "download", "promtool"], cwd=folder).returncode:
            subprocess.run([*apt, "download", "prometheus"], cwd=folder, check=True)
        subprocess.run(["dpkg", "-x", *folder.glob("*.deb"), folder], check=True)

    return shutil.which("promtool") or cached("promtool", unpack) / "usr/bin/promtool"


class Prometheus(Process):
    def __init__(self, folder: Path, replicas):
        """It scrapes itself in the same job, as it would any other annotated pod."""
        port, targets = free_port(), [replica.url.removeprefix("http://") for replica in replicas]
        targets.append(f"127.0.0.1:{port}")
        self.url = f"http://127.0.0.1:{port}"
        job = {
            "job_name": "banditd",
            "scrape_interval": "1s",
            "static_configs": [{"targets": targets}],
        }
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        command = [
            find_program("prometheus", "prometheus"),
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/tsdb",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        super().__init__(command, folder / "prometheus.log", lambda: accepts(port))

    def query(self, expression):
        with urlopen(f"{self.url}/api/v1/query?{urlencode({'query': expression})}") as reply:
            return json.load(reply)["data"]["result"]
