"""A Pydantic class as a JSON Schema. The schema is all that the service knows of the class."""

from typing import Any

_DECIMAL = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_EMPTY: dict[object, object] = {list: [], set: [], frozenset: [], tuple: [], dict: {}}


def schema_of(model: Any) -> object:
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def decimal_schema(self, schema: Any) -> dict[str, Any]:
            """Without a pattern, the schema lets the model write any text."""
            described = super().decimal_schema(schema)
            for option in described.get("anyOf", ()):
                if option.get("type") == "string":
                    option.setdefault("pattern", _DECIMAL)
            return described

        def default_schema(self, schema: Any) -> dict[str, Any]:
            """Pydantic states no default that a factory makes."""
            described, factory = super().default_schema(schema), schema.get("default_factory")
            return described | {"default": _EMPTY[factory]} if factory in list(_EMPTY) else described

    return model.model_json_schema(schema_generator=Generator)
