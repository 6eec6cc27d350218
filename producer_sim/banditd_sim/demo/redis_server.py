from pathlib import Path

from banditd_sim.demo.process import Process, accepts, free_port
from banditd_sim.demo.programs import find_program


class RedisServer(Process):
    """`options` are redis-server's own, such as "--appendonly", "yes"."""

    def __init__(self, folder: Path, *options: object, program: Path | None = None) -> None:
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.folder = folder / f"redis-{self.port}"
        self.folder.mkdir()
        settings = self.folder / "redis.conf"
        settings.write_text(f'port {self.port}\nbind 127.0.0.1\nsave ""\n')
        program = program or find_program("redis-server", "redis-server=8.8")
        command = [program, settings, "--dir", self.folder, *options]
        super().__init__(command, self.folder / "redis.log", lambda: accepts(self.port))
