"""`banditd status` for many experiments. It does not load the model, which takes half a second."""

from banditd.store.connection import Store
from banditd.store.overview import read_overview
from banditd.terminal import plain
from banditd_schemas.config import Config


def show_stored_overview(config: Config) -> bool:
    """Returns whether a running replica has left one."""
    if text := read_overview(Store(config)):
        print_overview(text)
    return bool(text)


def print_overview(text: str) -> None:
    print(*map(plain, text.split("\n")), sep="\n")
