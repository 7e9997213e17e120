"""What every request's body has in common."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

Priority = Annotated[int, Field(ge=-(2**31), lt=2**31)]
Name = Annotated[str | None, Field(max_length=1000, description="Shown, and searched for. Default: the input's.")]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", serialize_by_alias=True)

    # The fields that it had in the first release. Never add one.
    first_fields: ClassVar[str] = ""

    def identity(self) -> dict[str, Any]:
        """What an idempotency key stands for. A later field counts only when set, so stored digests still match."""
        values = self.model_dump(mode="json")
        for name, field in type(self).model_fields.items():
            key, value = field.alias or name, getattr(self, name)
            if key not in self.first_fields.split() and value == field.default:
                del values[key]
            elif isinstance(value, Request):
                values[key] = value.identity()
        return values
