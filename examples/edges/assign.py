"""A whole client: gives a user the same arm as every other edge does."""

import struct


def fnv1a(text):
    """Over UTF-16 code units, as JavaScript's `charCodeAt` gives them."""
    state = 0x811C9DC5
    for (unit,) in struct.iter_unpack("<H", text.encode("utf-16-le", "surrogatepass")):
        state = (state ^ unit) * 0x01000193 % 2**32
    return state


def ranges_for(allocation, attributes):
    """Those of the user's segment, or else the usual ones."""
    user = {}
    for name, declared in allocation.get("attributes", {}).items():
        given = str(attributes.get(name, "")).strip().casefold()
        user[name] = next((value for value in declared if value.casefold() == given), "other")
    for segment in allocation.get("segments", []):
        if all(user[name] in values for name, values in segment["when"].items()):
            return segment["ranges"]
    return allocation["ranges"]


def assign(allocation, user_id, attributes=None):
    bucket = fnv1a(str(fnv1a(f"{allocation['experiment']}{user_id}"))) % 10_000
    ranges = ranges_for(allocation, attributes or {})
    return next(arm for arm, start, end in ranges if start <= bucket < end)
