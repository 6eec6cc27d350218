"""Something lost, or about to be, that the status goes on showing."""

from collections.abc import Container

from banditd.store.connection import Store


def set_notice(store: Store, subject: str, text: str) -> None:
    store.one("HSET", store.key(0, "notices"), subject, text)


def clear_notices(store: Store, subjects: list[str]) -> None:
    store.one("HDEL", store.key(0, "notices"), *subjects)


def clear_experiment_notices(store: Store, name: str) -> None:
    """For when its counts and its definition are replaced, or deleted."""
    clear_notices(store, [f"{kind} {name}" for kind in ("history", "refused", "unread")])


def clear_notices_of(store: Store, kind: str, but: Container[str] = ()) -> None:
    """Those whose subject is the kind, a space, and an experiment's name."""
    subjects = (
        each.decode().partition(" ") for each in store.one("HGETALL", store.key(0, "notices"))
    )
    if due := [f"{kind} {name}" for of, _, name in subjects if of == kind and name not in but]:
        clear_notices(store, due)


def read_notices(store: Store) -> list[str]:
    return sorted({text.decode() for text in store.one("HVALS", store.key(0, "notices"))})


def read_notice(store: Store, subject: str) -> str:
    text: bytes = store.one("HGET", store.key(0, "notices"), subject) or b""
    return text.decode()
