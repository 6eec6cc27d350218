"""Reads an event's ids as hashes: whose event it is, and which weaker ids it links to them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any
from uuid import UUID

import numpy as np
from xxhash import xxh3_64_digest

from banditd.counting.table import Hashes, Numbers, find
from banditd.errors import BadRecord
from banditd.events.fields import Faults, each
from banditd.events.spelling import text
from banditd.model.counts import Ints, Mask
from banditd_schemas.limits import MAX_UNIT_ID_CHARACTERS

_PLACEHOLDERS = ("", "undefined", "null", "none", "nan", "anonymous", str(UUID(int=0)))
_MISSING = BadRecord("bad_unit_id", "the unit id is missing, or is a placeholder such as 'null'")


def _spellings(word: str) -> Iterator[str]:
    return map("".join, product(*({letter, letter.upper()} for letter in word)))


def _hashes(ids: list[Any]) -> Hashes:
    """0 for None. It raises a TypeError or ValueError unless the rest are text within the limit."""
    zero = bytes(8)
    digests = [
        zero if id_ is None else xxh3_64_digest(str.encode(id_))
        for id_ in ids
        if id_ is None or len(id_) <= MAX_UNIT_ID_CHARACTERS
    ]
    return np.frombuffer(b"".join(digests), ">u8", count=len(ids)).astype(np.uint64)


# Every spelling is hashed beforehand, so that no id has to be folded to lower case.
_NO_IDS = np.sort(_hashes([each for word in _PLACEHOLDERS for each in _spellings(word)]))
_ENDS_LIKE_NO_ID = np.zeros(1 << 16, dtype=bool)
_ENDS_LIKE_NO_ID[_NO_IDS.astype(np.uint16)] = True


@dataclass(frozen=True)
class Ids:
    strongest: Hashes  # by record; 0 if it has no id
    rank: Numbers
    linking: Ints  # by link: its record
    weaker: Hashes
    weaker_rank: Numbers


def read_ids(columns: list[list[Any]], needed: Mask, faults: Faults) -> Ids:
    strongest, ranks = np.zeros(len(needed), dtype=np.uint64), np.zeros(len(needed), dtype=np.uint8)
    links = []
    for rank, column in enumerate(columns):
        found = Faults()
        hashes, unknown = id_hashes(column, found), strongest == 0
        faults |= {at: fault for at, fault in found.items() if unknown[at] and at not in faults}
        linking = np.flatnonzero(~unknown & (hashes != 0) & (hashes != strongest))
        links.append((linking, hashes[linking], np.full(len(linking), rank, dtype=np.uint8)))
        strongest[unknown], ranks[unknown] = hashes[unknown], rank
    for position in np.flatnonzero(needed & (strongest == 0)).tolist():
        faults.setdefault(position, _MISSING)
    return Ids(strongest, ranks, *map(np.concatenate, zip(*links, strict=True)))


def id_hashes(column: list[Any], faults: Faults) -> Hashes:
    """0 where there is no id."""
    try:
        hashes = _hashes(column)
    except (TypeError, ValueError):
        hashes = _hashes(each(_id, column, faults, None))
    doubtful = np.flatnonzero(_ENDS_LIKE_NO_ID[hashes.astype(np.uint16)])
    hashes[doubtful[find(_NO_IDS, hashes[doubtful])[1]]] = 0
    return hashes


def _id(value: Any) -> str:
    if type(value) is int or type(value) is str:
        spelled = str(value)
    elif isinstance(value, bool | dict | list):
        raise BadRecord("bad_unit_id", "the unit id is not text or a number")
    else:
        spelled = text(value) or ""
    if len(spelled) > MAX_UNIT_ID_CHARACTERS:
        raise BadRecord("bad_unit_id", f"the unit id is over {MAX_UNIT_ID_CHARACTERS} characters")
    return spelled
