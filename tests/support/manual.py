"""The rights that docs/operations.md says are enough, so that tests grant just those."""

import re
from pathlib import Path

_TEXT = (Path(__file__).parents[2] / "docs/operations.md").read_text()


def redis_user(namespace, password):
    """The command that creates the user `banditd`."""
    rule = re.search(r"ACL SETUSER .*?(?=```)", _TEXT, re.DOTALL)[0]
    return rule.replace("banditd:", f"{namespace}:").replace("PASSWORD", password).split()


def kafka_rights(namespace, topic):
    """(kind of resource, its name, operation)"""
    rows = re.findall(r"^\| (topic|group) \| `(.*?)`.*? \| (.*?) \|$", _TEXT, re.MULTILINE)
    return [
        (kind, name.replace("banditd", namespace).replace("EVENTS", topic), operation)
        for kind, name, operations in rows
        for operation in operations.split(", ")
    ]
