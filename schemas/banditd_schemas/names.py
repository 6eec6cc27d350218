"""How the names of experiments, arms, events and segments are compared."""

import unicodedata

from banditd_schemas.limits import MAX_NAME_CHARACTERS


def folded(name: str) -> str:
    """Names that differ only by case, outer spaces or the encoding of accents are one name."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def check_names(names: list[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_CHARACTERS):
            raise ValueError(
                f"{name[:40]!r} is not a name of 1 to {MAX_NAME_CHARACTERS} printable characters"
            )
        if folded(name) in seen:
            raise ValueError(f"{name!r} is there twice (letter case and outer spaces do not count)")
        seen.add(folded(name))
