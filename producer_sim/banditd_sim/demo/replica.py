import sys
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

import msgspec

from banditd_schemas.status import Status
from banditd_sim.demo.process import Process, accepts, free_port


class Replica(Process):
    """`banditd run` with these settings, on a port of its own unless they name one."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        http = {"port": free_port()} | settings.get("http", {})
        self.url = f"http://127.0.0.1:{http['port']}"
        self.config = folder / f"banditd-{http['port']}.toml"
        self.config.write_bytes(msgspec.toml.encode(settings | {"http": http}))
        command = [sys.executable, "-m", "banditd", "run", "--config", self.config]
        log = self.config.with_suffix(".log")
        super().__init__(command, log, lambda: accepts(http["port"]) and self._answers())

    def get(self, path: str) -> bytes:
        with build_opener(ProxyHandler({})).open(self.url + path, timeout=20) as response:
            body: bytes = response.read()
        return body

    def status(self) -> Status:
        return msgspec.json.decode(self.get("/v1/status"), type=Status)

    def _answers(self) -> bool:
        try:
            return bool(self.get("/healthz"))
        except OSError:
            return False
