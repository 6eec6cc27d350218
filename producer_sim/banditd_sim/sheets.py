"""Reads CSV files as spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from banditd.errors import UserError

_HEADER_WITHIN_LINES = 20


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except csv.Error as error:
        raise UserError(f"{path} is not valid CSV: {error}") from None


def read_rows(
    path: Path, columns: dict[str, list[str]], optional: Iterable[str] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line, and its cells by field. `columns` gives each field's possible headings."""
    with open_text(path) as file:
        head = list(itertools.islice(file, _HEADER_WITHIN_LINES))
        start, delimiter, headings, places = _find_header(path, head, columns, set(optional))
        reader = csv.reader(
            itertools.chain(head[start:], file), delimiter=delimiter, skipinitialspace=True
        )
        for row in reader:
            line, cells = start + reader.line_num, [cell.strip() for cell in row]
            if any(cells[len(headings) :]):
                raise UserError(f"{path}, line {line}: there are more cells than headings")
            if any(cells) and cells != headings:
                cells += [""] * len(headings)
                yield line, {field: cells[place] for field, place in places.items()}


def _find_header(
    path: Path, head: list[str], columns: dict[str, list[str]], optional: set[str]
) -> tuple[int, str, list[str], dict[str, int]]:
    """Titles may come first, so the header is the line that has most of the wanted headings."""
    best: tuple[int, str, list[str], dict[str, int]] = 0, ",", [], {}
    for (number, line), delimiter in itertools.product(enumerate(head, 1), ",;\t|"):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        keys = [_key(cell) for cell in cells]
        places = {
            field: keys.index(_key(name))
            for field, names in columns.items()
            for name in reversed(names)
            if _key(name) in keys
        }
        if (len(places), len(cells)) > (len(best[3]), len(best[2])):
            best = number, delimiter, [cell.strip() for cell in cells], places
    headings, places = best[2:]
    for field, names in columns.items():
        if field not in places and field not in optional:
            raise UserError(
                f"{path} has no column {names[0]!r}: choose one of {headings[:20]} with"
                f" --{field}-column"
            )
        if field in places and [*map(_key, headings)].count(_key(headings[places[field]])) > 1:
            raise UserError(f"{path} has two columns {headings[places[field]]!r}: rename one")
    return best


def _key(heading: str) -> str:
    return re.sub(r"[\s_-]+", "", heading).casefold()
