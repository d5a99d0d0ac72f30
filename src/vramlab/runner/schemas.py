"""`python -m vramlab.runner.schemas FOLDER` writes the JSON Schemas of users' files."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from vramlab.runner.fleet import RunnersFile
from vramlab.runner.plan.known_failures import KnownFailureFile
from vramlab.runner.plan.matrix import Matrix
from vramlab.userfiles import UserModel
from vramlab.virtual.machines import Machine

MODELS: dict[str, type[UserModel]] = {
    "matrix": Matrix,
    "known-failures": KnownFailureFile,
    "machine": Machine,
    "runners": RunnersFile,
}


class _AsPeopleWrite(GenerateJsonSchema):
    """Allows what the loader allows, so that an editor does not underline a valid file."""

    def list_schema(self, schema: core_schema.ListSchema) -> JsonSchemaValue:
        return _or_single_value(super().list_schema(schema))

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        return _or_single_value(super().tuple_schema(schema))

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return {"enum": [True, False, "on", "off", "yes", "no"]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _or_single_value(array: JsonSchemaValue) -> JsonSchemaValue:
    return {"anyOf": [array, array["items"]]}


def schemas() -> dict[str, str]:
    """Each schema's text, by its file's name."""
    dialect = {"$schema": GenerateJsonSchema.schema_dialect}
    return {
        f"{name}.schema.json": json.dumps(
            dialect | model.model_json_schema(schema_generator=_AsPeopleWrite), indent=2
        )
        + "\n"
        for name, model in MODELS.items()
    }


if __name__ == "__main__":
    for file_name, text in schemas().items():
        Path(sys.argv[1], file_name).write_text(text, encoding="utf-8")
