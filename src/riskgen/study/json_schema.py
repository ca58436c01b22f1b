"""The JSON schema of study files, for editors. `load_study` checks more, such as references."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from riskgen.study.config import Study
from riskgen.study.methods import METHODS

Schema = dict[str, Any]


def study_schema() -> Schema:
    settings = list(dict.fromkeys(method.settings for method in METHODS.values()))
    models: list[type[BaseModel]] = [Study, *settings]
    _, schema = models_json_schema([(model, "validation") for model in models])
    known = schema["$defs"]
    for model in settings:
        _as_row(known[model.__name__]["anyOf"][0])
    known["Experiment"]["anyOf"][0]["properties"]["methods"] = _methods()
    del known["MethodRow"]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **known.pop("Study")["anyOf"][0],
        "title": "riskgen study",
        "description": "config/README.md explains each key.",
        "$defs": known,
    }


def _as_row(settings: Schema) -> None:
    """Let each setting in a schema take a list of values too, which is a sweep."""
    swept = {
        key: {"anyOf": [value, {"type": "array", "items": value}]}
        for key, value in settings["properties"].items()
    }
    settings["properties"] = swept | {"method": {"type": "string"}}


def _methods() -> Schema:
    """Return the schema of `methods`.

    A row's settings are those of its `method`, or without one, of its name.
    """
    rows = {name: {"$ref": f"#/$defs/{each.settings.__name__}"} for name, each in METHODS.items()}
    named = {"type": "object", "required": ["method"]}
    by_method = [
        {"if": named | {"properties": {"method": {"const": name}}}, "then": row}
        for name, row in rows.items()
    ]
    method = {"anyOf": [{"enum": list(METHODS)}, {"type": "string", "pattern": r"^python:.+:\w+$"}]}
    return {
        "type": ["object", "array"],
        "items": {"enum": list(METHODS)},
        "patternProperties": {"": {"allOf": by_method, "properties": {"method": method}}},
        "properties": {name: {"if": named, "else": row} for name, row in rows.items()},
        "propertyNames": {"type": "string"},
    }
