"""Tables for the terminal. Cells are text, never markup."""

import sys
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table

from banditd.terminal import plain


def console() -> Console:
    width = None if sys.stdout.isatty() else 200  # a pipe has no width to wrap at
    return Console(markup=False, highlight=False, emoji=False, width=width)


def table(headings: list[str], rows: Iterable[Iterable[object]], *, left: int = 1) -> Table:
    """The first `left` columns are aligned left, and the others right."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for i, heading in enumerate(headings):
        result.add_column(plain(heading), justify="left" if i < left else "right", overflow="fold")
    for row in rows:
        result.add_row(*map(plain, row))
    return result
