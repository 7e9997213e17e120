"""Embeddings."""

import struct
from collections.abc import Sequence
from typing import Any

import msgspec
import pyarrow as pa

from headrace.base.errors import BadRequest
from headrace.jobs.endpoints.column import Column
from headrace.jobs.endpoints.endpoint import Body, Endpoint, Route, Sample


class _Vectors(Column):
    """A cell is little-endian float32."""

    default_format = "parquet"

    def cell(self, output: str) -> bytes:
        # Four times as quick as the standard library's base64.
        return msgspec.convert(output, bytes)

    def width(self, cell: bytes) -> int:
        return len(cell) // 4

    def type(self, width: int | None) -> Any:
        return pa.list_(pa.float32(), width or -1)

    def as_json(self, cell: bytes) -> list[float]:
        # Nine digits name any float32 exactly.
        return [float(f"{number:.9g}") for number in struct.unpack(f"<{self.width(cell)}f", cell)]

    def as_array(self, cells: Sequence[bytes | None], type: Any) -> Any:
        if not pa.types.is_fixed_size_list(type):
            return pa.nulls(len(cells), type)
        blank = bytes(4 * type.list_size)
        data = pa.py_buffer(b"".join(cell or blank for cell in cells))
        numbers = pa.Array.from_buffers(pa.float32(), data.size // 4, [None, data])
        failed = pa.array([cell is None for cell in cells])
        return pa.FixedSizeListArray.from_arrays(numbers, type=type, mask=failed)

    def check_retry(self, same_model: bool, params: Body) -> None:
        if not same_model or "dimensions" in params:
            raise BadRequest("Vectors from two models, or of two widths, cannot share a result.", param="model")


class Embeddings(Endpoint):
    path = "/v1/embeddings"
    route = Route("vllm.entrypoints.pooling.embed.protocol:EmbeddingRequest", "serving_embedding", "__call__")
    prompt_field = "input"
    answer_field = "data"
    task = "embed"
    column = _Vectors()

    def has_prompt(self, body: Body) -> bool:
        return super().has_prompt(body) or bool(body.get("messages"))

    def prompt_name(self, body: Body) -> str:
        return "input" if body.get("input") else "messages"

    def samples(self, reply: Body) -> list[Sample]:
        return [Sample(item["embedding"]) for item in reply.get("data", [])]

    def table_request(self, messages: list[Body]) -> Body:
        return {"encoding_format": "base64", **super().table_request(messages)}
