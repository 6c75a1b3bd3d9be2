"""Derives a JSON Schema for editors from the models' fields. It knows keys and kinds of value, and no more."""

import json
from typing import Any

from kerncheck.case.given import GivenExample
from kerncheck.case.model import Case
from kerncheck.case.syntax import Model, Schema
from kerncheck.case.targets import CUDA_FORMS, PYTHON_FORMS, LaunchSpec, PythonKeys, TargetKeys

# An editor reads plain YAML, in which `{grid: cdiv(n, 32)}` has the key `32)`.
_AFTER_A_COMMA = {r"^[0-9]|[()\[\] ]": {"type": "null"}}


def schema_text() -> str:
    return json.dumps(case_schema(), indent=2) + "\n"


def case_schema() -> dict[str, Any]:
    definitions: dict[str, Schema] = {}

    def resolve(schema: Schema) -> Schema:
        """Replaces each model by a reference to its definition."""
        if isinstance(schema, dict):
            return {key: resolve(value) for key, value in schema.items()}
        if isinstance(schema, list):
            return list(map(resolve, schema))
        if not isinstance(schema, type):
            return schema
        if schema.__name__ not in definitions:
            definitions[schema.__name__] = {}  # a struct may hold a struct
            definitions[schema.__name__] = resolve(_record(schema))
        return {"$ref": f"#/definitions/{schema.__name__}"}

    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A kerncheck case"}
    return {**heading, **resolve(_record(Case)), "definitions": definitions}


def _record(model: type[Model]) -> Schema:
    properties = {}
    for name, key in model.file_keys().items():
        value = key.syntax.schema
        if isinstance(value, type):
            value = {"allOf": [value]}  # draft 7 ignores whatever stands beside a `$ref`
        properties[name] = {"description": key.description, **value}
    record = {"type": "object", "properties": properties, "additionalProperties": False}
    record["patternProperties"] = _AFTER_A_COMMA
    if required := [name for name, key in model.file_keys().items() if key.required]:
        record["required"] = required
    # These four take more than their own keys, or need exactly one of several.
    if model is Case:
        record["patternProperties"] = {"^x-": {"description": "Ignored: a place to define anchors."}}
    elif model is GivenExample:
        record["additionalProperties"] = {"description": "A param's value, or an input's data."}
    elif model is PythonKeys:
        record["oneOf"] = [{"required": [form]} for form in PYTHON_FORMS]
    elif model is TargetKeys:
        record["oneOf"] = [{"required": [form]} for form in (*CUDA_FORMS, *PYTHON_FORMS)]
        properties |= _record(LaunchSpec)["properties"]
    return record
