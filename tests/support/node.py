"""Node, in a folder that has the JavaScript examples and the packages that they name."""

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from banditd_sim.services.programs import find_program

EDGES = Path(__file__).parents[2] / "examples/edges"


@cache
def _installed():
    folder, npm = tempfile.TemporaryDirectory(), find_program("npm", "nodejs")
    shutil.copytree(EDGES, folder.name, dirs_exist_ok=True)
    options = {
        "cwd": folder.name,
        "env": os.environ | {"PATH": f"{npm.parent}:{os.environ['PATH']}"},
    }
    subprocess.run([npm, "install", "--no-audit", "--no-fund"], check=True, **options)
    return folder, options


def run_node(*arguments):
    return subprocess.check_output(["node", *arguments], timeout=60, **_installed()[1])
