"""How a file differs from what runs, as `banditd apply` shows it."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry
from banditd.experiments.inputs import Inputs
from banditd_schemas.allocation import State
from banditd_schemas.experiment import Experiment
from banditd_schemas.names import folded

Outcome = Literal["unchanged", "dry_run", "stored", "published"]

_MOST_SHOWN = 20
_MOST_LEFT_ALONE_SHOWN = 5


class Edit(Struct):
    before: Any
    after: Any


class Changed(Struct):
    state: State  # which stays as it is
    keys: dict[str, Edit]


class Difference(Struct):
    inputs: dict[str, Edit]  # null stands for a key's default
    added: dict[str, Experiment]
    changed: dict[str, Changed]
    left_alone: list[str]  # running, and not in the file


def difference(
    catalog: Catalog, entries: list[Entry], inputs: Inputs | None, in_file: dict[str, Experiment]
) -> Difference:
    found = Difference({}, {}, {}, [e.name for e in catalog.live if e.name not in in_file])
    if catalog.inputs and inputs:
        found.inputs = _edits(_keys_of(catalog.inputs), _keys_of(inputs))
    for new in entries:
        old = catalog.entries.get(new.name)
        if old is None or old.deleted:
            found.added[new.name] = new.definition
        else:
            keys = _edits(asdict(old.definition), asdict(new.definition))
            found.changed[new.name] = Changed(old.state, keys)
    return found


def lines_of(found: Difference) -> Iterator[str]:
    for key, edit in found.inputs.items():
        yield f"~ {_line(key, edit)}"
    for name, changed in list(found.changed.items())[:_MOST_SHOWN]:
        yield f"~ {name}" + ("" if changed.state == "running" else f" (stays {changed.state})")
        for key, edit in changed.keys.items():
            yield from (_arms(edit) if key == "arms" else [f"    {_line(key, edit)}"])
    if (more := len(found.changed) - _MOST_SHOWN) > 0:
        yield f"~ and {more:,} more; --json lists them"
    for name, new in list(found.added.items())[:_MOST_SHOWN]:
        yield f"+ {name}: {new.policy}, arms {', '.join(new.arms)}"
    if (more := len(found.added) - _MOST_SHOWN) > 0:
        yield f"+ and {more:,} more; --json lists them"
    if len(found.left_alone) > _MOST_LEFT_ALONE_SHOWN:
        yield f"  {len(found.left_alone):,} others are not in the file, and are left as they are"
    else:
        yield from (
            f"  {name} is not in the file, and is left as it is" for name in found.left_alone
        )


def _edits(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Edit]:
    edits = {key: Edit(before.get(key), after.get(key)) for key in before | after}
    return {key: edit for key, edit in edits.items() if edit.before != edit.after}


def _keys_of(inputs: Inputs) -> dict[str, Any]:
    return {"kafka.topics": inputs.topics} | {f"events.{k}": v for k, v in inputs.mapping.items()}


def _line(key: str, edit: Edit) -> str:
    def shown(value: Any) -> str:
        if value is None:
            return "the default"
        if key == "kafka.topics":
            return ", ".join(value)
        if isinstance(value := msgspec.to_builtins(value), str):
            return value
        return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()

    return f"{key}: {shown(edit.before)} -> {shown(edit.after)}"


def _arms(edit: Edit) -> Iterator[str]:
    old, new = ({folded(arm): arm for arm in arms} for arms in (edit.before, edit.after))
    for key, arm in new.items():
        if key not in old:
            yield f"    + arm {arm}"
        elif arm != old[key]:
            yield f"    arm {old[key]} is now spelled {arm}"
    yield from (f"    - arm {old[key]} (retired; its counts stay)" for key in old if key not in new)
    if old.keys() == new.keys() and list(old) != list(new):
        yield "    arms are reordered"
    if folded(edit.before[0]) != folded(edit.after[0]):
        yield f"    the control is now {edit.after[0]}"
