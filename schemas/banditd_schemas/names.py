"""How the names of experiments, arms, events and segments are compared."""

import re
import unicodedata

from banditd_schemas.limits import MAX_NAME_CHARACTERS

_OTHER_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")  # no-break, thin and wide


def folded(name: str) -> str:
    """Names that differ only in case, outer spaces, the kind of a space or the encoding of
    accents are one name."""
    return unicodedata.normalize("NFC", _OTHER_SPACES.sub(" ", name).strip().casefold())


def check_names(names: list[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if not (
            name.strip()
            and _OTHER_SPACES.sub("", name).isprintable()
            and len(name) <= MAX_NAME_CHARACTERS
        ):
            raise ValueError(
                f"{name[:40]!r} is not a name of 1 to {MAX_NAME_CHARACTERS} printable characters"
            )
        if folded(name) in seen:
            raise ValueError(f"{name!r} is there twice (letter case and outer spaces do not count)")
        seen.add(folded(name))
