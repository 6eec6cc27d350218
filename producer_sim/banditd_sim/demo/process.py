"""A child process that does not outlive its `with` block."""

import itertools
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from banditd.errors import Unavailable

# Below the ephemeral range, where no outgoing connection takes a port while its server restarts.
_ports = (11_000 + n % 20_000 for n in itertools.count(os.getpid() * 499))


def free_port() -> int:
    while True:
        port = next(_ports)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    def __init__(self, command: Sequence[object], log: Path, ready: Callable[[], bool]) -> None:
        self.command = [str(word) for word in command]
        self.log = log
        self._ready = ready

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self, *, wait: bool = True) -> None:
        with self.log.open("ab") as output:
            # In a session of its own, Ctrl-C reaches only us, and we stop things in order.
            self.child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            if wait:
                self.wait_until_ready()
        except BaseException:
            self.kill()
            raise

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + 90
        while not self._ready():
            if self.child.poll() is not None or time.monotonic() > deadline:
                last_words = " ".join(self.log.read_text(errors="replace").splitlines()[-3:])
                raise Unavailable(f"{self.log.stem} did not start: {last_words}")
            time.sleep(0.05)

    def stop(self) -> None:
        try:
            self.child.send_signal(signal.SIGCONT)
            self.child.terminate()
            self.child.wait(20)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.kill()

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()
