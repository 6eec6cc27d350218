"""Rows as bytes: LZ4 over a MessagePack list of every table's columns, in their declared order."""

from collections.abc import Iterable

import lz4.block
import msgspec
import numpy as np

from banditd.counting.rows import Rows

_decode = msgspec.msgpack.Decoder(list[memoryview]).decode


def pack(rows: Rows) -> bytes:
    columns = [column.data for table in rows.tables for column in table.columns]
    packed: bytes = lz4.block.compress(msgspec.msgpack.encode(columns), "fast", acceleration=4)
    return packed


def unpack(packed: Iterable[bytes | memoryview]) -> Rows:
    """Many at once, as one set of rows."""
    if not (parts := [_decode(lz4.block.decompress(each)) for each in packed]):
        return Rows()
    columns = map(b"".join, zip(*parts, strict=True))
    return Rows(
        *(
            type(table)(*(np.frombuffer(next(columns), dtype) for dtype in table.dtypes().values()))
            for table in Rows().tables
        )
    )
