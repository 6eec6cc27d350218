"""What both commands do at the terminal: plain text, one-line errors, a log without repeats."""

import logging
import os
import sys
import time
from typing import Annotated

import typer

from banditd.errors import Unavailable, UserError

_REPEAT_AFTER_S = 30


def plain(text: object) -> str:
    """Shows control characters instead of sending them to the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def new_app(summary: str) -> typer.Typer:
    app = typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )

    @app.callback()
    def options(
        version: Annotated[
            bool, typer.Option("--version", callback=_version, help="Show the version and exit.")
        ] = False,
    ) -> None:
        pass

    return app


def run_app(app: typer.Typer, name: str) -> None:
    # Our matrices are tiny: BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    handler = logging.StreamHandler()
    handler.addFilter(_Calm())
    line = "%(asctime)s %(levelname)s %(message)s"
    logging.basicConfig(level=logging.WARNING, format=line, handlers=[handler])
    logging.getLogger("banditd").setLevel(logging.INFO)
    try:
        app(prog_name=name)
    except (UserError, Unavailable) as error:
        sys.exit(f"{name}: {plain(error)}")


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"banditd {version('banditd')}")
        raise typer.Exit


class _Calm(logging.Filter):
    """An outage is retried every second, and said every half minute."""

    def __init__(self) -> None:
        self._since_s = 0.0
        self._said: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if time.monotonic() - self._since_s > _REPEAT_AFTER_S:
            self._since_s, self._said = time.monotonic(), set()
        record.msg, record.args = plain(record.getMessage()), None
        if record.levelno <= logging.INFO:
            return True
        if record.msg in self._said:
            return False
        self._said.add(record.msg)
        return True
