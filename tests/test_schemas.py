import json
import tomllib
from pathlib import Path

import jsonschema
import pytest

from banditd.errors import UserError
from banditd.settings import load_config
from banditd_schemas.__main__ import TYPES, render
from tests.support.direct import Direct

SCHEMAS = Path(__file__).parents[1] / "schemas"


def examples(pattern):
    found = sorted(SCHEMAS.glob(f"examples/{pattern}"))
    assert found
    return pytest.mark.parametrize("path", found, ids=lambda path: path.name)


@pytest.mark.parametrize("name", TYPES)
def test_the_shipped_schema_is_what_the_types_generate(name):
    assert (SCHEMAS / f"{name}.schema.json").read_bytes() == render(name), "run `make schemas`"


@examples("*/*/*")
def test_the_schema_judges_each_example_rightly(path):
    document = (tomllib if path.suffix == ".toml" else json).loads(path.read_text())
    validator = jsonschema.Draft202012Validator(json.loads(render(path.parts[-3])))
    assert validator.is_valid(document) == (path.parent.name == "valid")


@examples("event/*/*")
def test_the_daemon_judges_each_event_as_the_schema_does(redis_url, path):
    events = Direct(redis_url).feed([path.read_bytes()]).status().events
    expected = (1, 0) if path.parent.name == "valid" else (0, 1)
    assert (events.impression + events.waiting, events.rejected) == expected


@examples("config/valid/*")
def test_a_valid_configuration_loads(path):
    assert load_config(path).experiments


@examples("config/invalid/*")
def test_an_invalid_configuration_does_not(path):
    with pytest.raises(UserError):
        load_config(path)
