"""Where a field is in an event: `properties.revenue`, `items[0].price` or `context."app.id"`."""

import re

from banditd_schemas.limits import MAX_PATH_STEPS

HEADER = "header:"  # a path that starts so names a Kafka header

Steps = tuple[str | int, ...]  # keys, and places in lists

_PLACE = r"\[(-?[0-9]{1,6})\]"
_KEY = re.compile(rf'(?:"([^"]+)"|([^."][^.]*?))((?:{_PLACE})*)(?:\.(?!\Z)|\Z)')


def parse_path(path: str) -> Steps:
    steps: list[str | int] = []
    position = 0
    while position < len(path) and (match := _KEY.match(path, position)):
        steps += [match[1] or match[2], *map(int, re.findall(_PLACE, match[3]))]
        position = match.end()
    if position < len(path) or not 0 < len(steps) <= MAX_PATH_STEPS:
        raise ValueError(
            f"a path is 1 to {MAX_PATH_STEPS} keys, with dots between; a key that has a dot goes in"
            " double quotes, and [0] is a list's first item"
        )
    return tuple(steps)
