"""Node, in a copy of a folder of JavaScript, with the packages that it names."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from banditd_sim.demo.programs import find_program

EDGES = Path(__file__).parents[2] / "examples/edges"


@cache
def _installed(source):
    folder, npm = tempfile.TemporaryDirectory(), find_program("npm", "nodejs")
    shutil.copytree(source, folder.name, dirs_exist_ok=True)
    options = {
        "cwd": folder.name,
        "env": os.environ | {"PATH": f"{npm.parent}:{os.environ['PATH']}"},
    }
    subprocess.run([npm, "install", "--no-audit", "--no-fund"], check=True, **options)
    return folder, options


def run_node(*arguments, folder=EDGES):
    """`folder` has a package.json."""
    return subprocess.check_output(["node", *arguments], timeout=60, **_installed(folder)[1])


@contextmanager
def running_node(*arguments, folder=EDGES):
    """A process to talk to in lines of text."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(["node", *arguments], **pipes, **_installed(folder)[1]) as process:
        try:
            yield process
        finally:
            process.kill()
