"""Lays weights out as ranges of the hash space, so that few users change arm when weights move."""

from collections import Counter
from itertools import accumulate

from banditd_schemas.allocation import Range

Piece = tuple[str | None, int]  # an arm, or None while it is free, and a width in points


def most_ranges(arm_count: int) -> int:
    return 4 * arm_count + 16


def rearrange(
    previous: tuple[Range, ...], points: dict[str, int], like: tuple[Range, ...] = ()
) -> tuple[Range, ...]:
    """Only arms that lose weight give up users, and only as many as they lose.

    Those go first who have a gaining arm in `like`, so that few move if that takes over later.
    """
    pieces: list[Piece] = [(arm, end - start) for arm, start, end in previous]
    surplus: Counter[str | None] = Counter()
    for arm, width in pieces:
        surplus[arm] += width
    surplus.subtract(points)
    if like and previous:
        pieces = _towards(previous, like, surplus)
    pieces = _release(pieces, surplus) if pieces else [(None, sum(points.values()))]
    pieces = _joined(_claim(pieces, {arm: -surplus[arm] for arm in points if surplus[arm] < 0}))
    while len(pieces) > most_ranges(len(points)):
        pieces = _joined(_tidied(pieces))
    ends = accumulate(width for _, width in pieces)
    return tuple(
        (str(arm), end - width, end) for (arm, width), end in zip(pieces, ends, strict=True)
    )


def _towards(
    previous: tuple[Range, ...], like: tuple[Range, ...], surplus: Counter[str | None]
) -> list[Piece]:
    """Takes what it moves off `surplus`."""
    pieces: list[Piece] = []
    own, others, start = list(reversed(previous)), list(reversed(like)), 0
    while own:
        (arm, _, own_end), (other, _, others_end) = own[-1], others[-1]
        end = min(own_end, others_end)
        moved = max(min(end - start, surplus[arm], -surplus[other]), 0)
        surplus[arm] -= moved
        surplus[other] += moved
        parts: list[Piece] = [(arm, end - start - moved), (other, moved)]
        pieces = _joined([*pieces, *(parts[::-1] if pieces and pieces[-1][0] == other else parts)])
        for ranges in (own, others):
            if ranges[-1][2] == end:
                ranges.pop()
        start = end
    return pieces


def _release(pieces: list[Piece], surplus: Counter[str | None]) -> list[Piece]:
    """Frees each arm's surplus from its narrowest pieces first, which keeps the pieces few."""
    owed, freed = surplus.copy(), {}
    for i in sorted(range(len(pieces)), key=lambda i: pieces[i][1]):
        arm, width = pieces[i]
        if owed[arm] > 0:
            freed[i] = min(owed[arm], width)
            owed[arm] -= freed[i]
    result: list[Piece] = []
    for i, (arm, width) in enumerate(pieces):
        if i not in freed:
            result.append((arm, width))
            continue
        parts: list[Piece] = [(arm, width - freed[i]), (None, freed[i])]
        gainer_before = i > 0 and surplus[pieces[i - 1][0]] < 0
        result += reversed(parts) if gainer_before else parts
    return _joined(result)


def _claim(pieces: list[Piece], wanted: dict[str, int]) -> list[Piece]:
    """Free space goes first to the arms beside it, and then to any that still want some."""

    def take(arm: str | None, free: int) -> Piece:
        width = min(wanted.get(arm, 0), free) if arm else 0
        if arm and width:
            wanted[arm] -= width
        return arm, width

    beside: list[Piece] = []
    for i, (arm, width) in enumerate(pieces):
        if arm is not None:
            beside.append((arm, width))
            continue
        before = take(pieces[i - 1][0] if i else None, width)
        after = take(pieces[i + 1][0] if i + 1 < len(pieces) else None, width - before[1])
        beside += [before, (None, width - before[1] - after[1]), after]

    result: list[Piece] = []
    queue = [arm for arm, width in reversed(wanted.items()) if width]
    for arm, width in beside:
        while arm is None and width:
            result.append(take(queue[-1], width))
            width -= result[-1][1]
            if not wanted[queue[-1]]:
                queue.pop()
        result.append((arm, width))
    return result


def _tidied(pieces: list[Piece]) -> list[Piece]:
    """Moves one piece next to another of its arm: the move that shifts the fewest users."""
    moves = []
    last: dict[str | None, int] = {}
    for i, (arm, width) in enumerate(pieces):
        if arm in last:
            j = last[arm]
            moves += [(width * (i - j), i, j + 1), (pieces[j][1] * (i - j), j, i - 1)]
        last[arm] = i
    _, source, target = min(moves)
    result = list(pieces)
    result.insert(target, result.pop(source))
    return result


def _joined(pieces: list[Piece]) -> list[Piece]:
    result: list[Piece] = []
    for arm, width in pieces:
        if result and result[-1][0] == arm:
            result[-1] = arm, result[-1][1] + width
        elif width:
            result.append((arm, width))
    return result
