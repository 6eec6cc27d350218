"""Finds the programs that local services need, fetching them without root if they are missing."""

import asyncio
import fcntl
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from banditd.errors import UserError

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "banditd"


def find_program(name: str, package: str) -> Path:
    """From PATH, or else from that conda-forge package."""
    found = shutil.which(name)
    return Path(found) if found else conda_package(package) / "bin" / name


def conda_package(package: str) -> Path:
    return cached(package.replace("=", "-"), lambda prefix: asyncio.run(_install(package, prefix)))


def cached(name: str, fill: Callable[[Path], object]) -> Path:
    """A folder in the cache, filled once however many processes ask at a time."""
    folder, done = CACHE / name, CACHE / f"{name}.done"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done.exists() and folder.exists()):
            print(f"fetching {name} into {CACHE}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            fill(folder)
            done.touch()
    return folder


async def _install(package: str, prefix: Path) -> None:
    try:
        import rattler

        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [package], virtual_packages=machine)
        await rattler.install(records, target_prefix=prefix, show_progress=False)
    except Exception as error:  # rattler's errors share no base class
        raise UserError(f"cannot fetch {package}; install it, or banditd[sim]: {error}") from None
