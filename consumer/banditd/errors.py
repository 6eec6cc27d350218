"""Errors, sorted by the response that they need."""


class UserError(Exception):
    """Only a person can fix this: print the message and exit."""


class Unavailable(Exception):
    """A service is not answering: a running daemon waits and retries, a command exits."""


class MissingTopic(Unavailable):
    """The broker itself says that the topic does not exist."""


class Superseded(Exception):
    """Redis holds something else than we went by: ask it where counting stands, and go on."""


class BadRecord(Exception):
    """This record cannot be counted: dead-letter it and go on."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail
