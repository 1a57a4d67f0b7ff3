"""OpenAI's API description, for tests that run where it lies beside the checkout."""

import json
from pathlib import Path

import jsonschema
import pytest

DESCRIPTION = Path(__file__).parents[3] / "shared/data/openai-openapi.json"


def validate(name, document):
    if not DESCRIPTION.exists():
        pytest.skip(f"needs {DESCRIPTION.name}")
    components = json.loads(DESCRIPTION.read_text(), object_hook=_or_null)["components"]
    jsonschema.Draft202012Validator(
        {"$ref": f"#/components/schemas/{name}", "components": components}
    ).validate(document)


def _or_null(schema):
    """It still has OpenAPI 3.0's `nullable` in places."""
    return {"anyOf": [schema, {"type": "null"}]} if schema.pop("nullable", None) is True else schema
