"""Something lost, or about to be, that the status goes on showing."""

from banditd.store.connection import Store


def set_notice(store: Store, subject: str, text: str) -> None:
    store.one("HSET", store.key(0, "notices"), subject, text)


def clear_notices(store: Store, subjects: list[str]) -> None:
    store.one("HDEL", store.key(0, "notices"), *subjects)


def read_notices(store: Store) -> list[str]:
    return sorted({text.decode() for text in store.one("HVALS", store.key(0, "notices"))})


def read_notice(store: Store, subject: str) -> str:
    text: bytes = store.one("HGET", store.key(0, "notices"), subject) or b""
    return text.decode()
