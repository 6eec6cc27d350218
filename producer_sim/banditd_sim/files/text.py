"""Opens a file as text, and says why if it is none."""

import csv
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import TextIO

from banditd.errors import UserError

_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive: save the sheet as CSV UTF-8",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save the sheet as CSV UTF-8",
    b"\x1f\x8b": "compressed: unpack it with gunzip",
    b"PAR1": "Parquet: export it as CSV or JSON Lines",
    b"Obj\x01": "Avro: export it as CSV or JSON Lines",
}


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        if path.is_fifo():
            raise UserError(f"{path} is a pipe, which can be read only once: save it to a file")
        with path.open("rb") as raw:
            start = raw.read(4)
        for signature, kind in _NOT_TEXT.items():
            if start.startswith(signature):
                raise UserError(f"{path} is {kind}")
        encoding = "utf-16" if start.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig"
        with path.open(encoding=encoding, newline="") as file:
            yield file
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except csv.Error as error:
        raise UserError(f"{path} is not valid CSV: {error}") from None


def lines(file: TextIO) -> Iterator[str]:
    """Files that were joined with `cat` have a byte-order mark at each seam."""
    return map(str.removeprefix, file, repeat("\ufeff"))
