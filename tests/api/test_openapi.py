import json
from pathlib import Path

from openapi_spec_validator import validate

SHIPPED = Path(__file__).parents[2] / "schemas/openapi.json"


def test_the_served_description_is_the_shipped_one_and_needs_no_token(api):
    served = api.get("/openapi.json", headers={"Authorization": ""})
    assert served.content == SHIPPED.read_bytes(), "run `make schemas`"


def test_the_description_is_valid_openapi():
    validate(json.loads(SHIPPED.read_text()))
