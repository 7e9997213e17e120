"""The columns that a job adds to a table, and each row's values for them."""

import base64
from collections.abc import Iterable
from typing import Any

import msgspec
import pyarrow as pa

from headrace.jobs import replies
from headrace.jobs.records import Reply, Result
from headrace.jobs.tables.cells import encodable
from headrace.jobs.tables.fields import Fields
from headrace.jobs.tables.spec import TableSpec
from headrace.jobs.tally import is_cut_off

# A table's rows are known by their numbers, so a row's id only says whether its prompt was cut.
TRUNCATED = b"t"


class _Vector(msgspec.Struct):
    embedding: str


class _Vectors(msgspec.Struct):
    data: list[_Vector]


_vectors = msgspec.json.Decoder(_Vectors)


def vector_bytes(reply: Reply) -> bytes:
    """An embedding, as little-endian float32."""
    return base64.b64decode(_vectors.decode(reply.body).data[0].embedding)


class Answers:
    """`names` maps what each column means to its name, which has a suffix where the input has that name."""

    def __init__(self, spec: TableSpec, taken: Iterable[str], width: int | None = None) -> None:
        self._spec = spec
        self._choices = set(spec.choices or ())
        self._fields = None if spec.answer_schema is None else Fields(spec.answer_schema)
        self.width = width
        each = pa.list_ if spec.samples > 1 else lambda kind: kind
        output = pa.list_(pa.float32(), width or -1) if spec.task == "embed" else each(pa.string())
        types = {"output": output, "finish_reason": each(pa.string()), "error": pa.string()}
        if self._fields:
            types |= {f"schema.{name}": each(kind) for name, kind in self._fields.types.items()}
        if spec.truncate:
            types["truncated"] = pa.bool_()
        self.names = _distinct_names(types, taken)
        self.schema = pa.schema([(self.names[role], kind) for role, kind in types.items()])

    @property
    def has_vectors(self) -> bool:
        return self._spec.task == "embed"

    def is_whole(self, result: Result) -> bool:
        """Whether a retry would keep this row."""
        if not result.reply.ok:
            return False
        return self.has_vectors or (not is_cut_off(result.reply) and self.values(result)[2] is None)

    def values(self, result: Result) -> list[Any]:
        """A value for each column. A vector comes as bytes."""
        reply = result.reply
        if not reply.ok:
            values: list[Any] = [None, None, encodable(replies.error_text(reply))]
            values += [None] * len(self._fields.types if self._fields else ())
        elif self.has_vectors:
            values = [vector_bytes(reply), None, None]
        else:
            rows = [self._sample(*sample) for sample in replies.samples(msgspec.json.decode(reply.body))]
            if self._spec.samples == 1:
                values = rows[0] if rows else self._sample(None, None)
            else:
                values = [list(column) for column in zip(*rows or [self._sample(None, None)], strict=True)]
                values[2] = next(filter(None, values[2]), None)
        return [*values, result.id == TRUNCATED] if self._spec.truncate else values

    def _sample(self, text: str | None, reason: str | None) -> list[Any]:
        error, typed = None, []
        if self._fields:
            try:
                typed = self._fields.values(msgspec.json.decode(text or ""))
            except (msgspec.DecodeError, ValueError, RecursionError) as fault:
                error, typed = f"invalid_json: {fault}", [None] * len(self._fields.types)
        elif self._choices and text not in self._choices:
            error = "invalid_choice: The answer is not one of the choices."
        if error and reason == "length":
            error = "cut_off: The answer reached max_tokens before it was whole."
        return [text, reason, error, *typed]


def _distinct_names(roles: Iterable[str], taken: Iterable[str]) -> dict[str, str]:
    # Many readers of tables ignore letter case.
    used = {name.casefold() for name in taken}
    names = {}
    for role in roles:
        name = base = role.removeprefix("schema.")
        suffix = 0
        while name.casefold() in used:
            suffix += 1
            name = f"{base}_{suffix}"
        used.add(name.casefold())
        names[role] = name
    return names
