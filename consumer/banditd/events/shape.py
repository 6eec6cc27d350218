"""A type that is built from the mapping's paths, so that nothing else in an event is decoded."""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import repeat, takewhile
from typing import Any

import msgspec

from banditd_schemas.paths import Steps

Tree = dict[str, "Tree"]
_NOT_AN_OBJECT = str | float | bool | list[Any] | None


class Shape:
    def __init__(self, paths: Iterable[Steps], absent: dict[Steps, Any]) -> None:
        """A path that finds nothing gives None, unless `absent` has another value for it."""
        self._absent = absent
        keys = {path: tuple(map(str, (path[0], *takewhile(_is_key, path[1:])))) for path in paths}
        # What has a list, or is wanted whole, is decoded whole, and followed step by step.
        whole = set(keys.values())
        self._typed = {
            path: next(own[:n] for n in range(1, len(own) + 1) if own[:n] in whole)
            for path, own in keys.items()
        }
        tree: Tree = {}
        for typed in self._typed.values():
            branch = tree
            for key in typed:
                branch = branch.setdefault(key, {})
        self.type = self._struct(tree, ())

    def follow(self, path: Steps, documents: list[Any]) -> list[Any]:
        typed, absent = self._typed[path], self._absent.get(path)
        try:
            found = _getter(typed)(documents)
        except AttributeError:  # some have a null or a text on the way
            found = documents
            for key in typed:
                found = list(map(getattr, found, repeat(_attribute(key)), repeat(absent)))
        for step in path[len(typed) :]:
            found = [_item(each, step, absent) for each in found]
        return found

    def obstacle(self, path: Steps, document: Any) -> tuple[Steps, str] | None:
        """Where the path runs into something that it cannot enter, and what that is."""
        for depth, step in enumerate(path):
            if isinstance(document, str) and document:
                return path[:depth], "a string"
            if isinstance(document, list) and _is_key(step):
                return path[:depth], "a list"
            is_struct = isinstance(document, msgspec.Struct)
            key = _attribute(str(step))
            document = getattr(document, key, None) if is_struct else _item(document, step, None)
        return None

    def _struct(self, tree: Tree, above: Steps) -> Any:
        """An object that is left out reads as an empty one, which keeps `_getter` from failing."""
        fields: list[tuple[str, Any, Any]] = []
        for key, branch in tree.items():
            if branch:
                inner = self._struct(branch, (*above, key))
                fields.append((_attribute(key), inner | _NOT_AN_OBJECT, inner()))
            else:
                fields.append((_attribute(key), Any, self._absent.get((*above, key))))
        names = {_attribute(key): key for key in tree}
        return msgspec.defstruct("Event", fields, rename=names, frozen=True, gc=False)


def _is_key(step: str | int) -> bool:
    """As in `items.0.price`, digits are a key of an object and a place in a list."""
    return isinstance(step, str) and not (step.isascii() and step.isdigit())


def _item(container: Any, step: str | int, absent: Any) -> Any:
    if isinstance(container, dict):
        return container.get(str(step), absent)
    if isinstance(container, list) and not _is_key(step):
        return container[int(step)] if -len(container) <= int(step) < len(container) else absent
    return absent


def _attribute(key: str) -> str:
    return "f" + key.encode().hex()  # any key, as a name that no other JSON type has


@cache
def _getter(keys: tuple[str, ...]) -> Callable[[list[Any]], list[Any]]:
    """Compiled, it is twice as fast as `attrgetter`. The names in it are letters and hex digits."""
    path = ".".join(map(_attribute, keys))
    getter: Callable[[list[Any]], list[Any]] = eval(f"lambda ds: [d.{path} for d in ds]")
    return getter
