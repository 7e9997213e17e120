"""Embeddings."""

import struct
from collections.abc import Sequence

import msgspec
import pyarrow as pa

from headrace.formats.tables.result_column import Column
from headrace.jobs.endpoints.endpoint import Body, InputEndpoint, OddReply, Route, Sample


class _Vectors(Column):
    """A cell is little-endian float32."""

    default_format = "parquet"

    def cell(self, output: str | list[float]) -> bytes:
        try:
            if isinstance(output, str):
                # msgspec decodes base64 four times as fast as the standard library.
                return msgspec.convert(output, bytes)
            # Some servers write numbers, whichever format they are asked for.
            return struct.pack(f"<{len(output)}f", *output)
        except (msgspec.ValidationError, struct.error, OverflowError, TypeError):
            raise OddReply("The embedding is neither a list of numbers nor base64.") from None

    def width(self, cell: bytes) -> int:
        if not cell or len(cell) % 4:
            raise OddReply(f"The embedding has {len(cell)} bytes, which make no vector.")
        return len(cell) // 4

    def type(self, width: int | None) -> pa.DataType:
        return pa.list_(pa.float32(), width or -1)

    def as_json(self, cell: bytes) -> list[float]:
        # Nine significant digits identify any float32.
        return [float(f"{number:.9g}") for number in struct.unpack(f"<{self.width(cell)}f", cell)]

    def as_array(self, cells: Sequence[bytes | None], type: pa.DataType) -> pa.Array:
        if not pa.types.is_fixed_size_list(type):
            return pa.array([cell and self.as_json(cell) for cell in cells], type)
        blank = bytes(4 * type.list_size)
        data = pa.py_buffer(b"".join(cell or blank for cell in cells))
        numbers = pa.Array.from_buffers(pa.float32(), data.size // 4, [None, data])
        failed = pa.array([cell is None for cell in cells])
        return pa.FixedSizeListArray.from_arrays(numbers, type=type, mask=failed)


class Embeddings(InputEndpoint):
    path = "/v1/embeddings"
    route = Route("vllm.entrypoints.pooling.embed.protocol:EmbeddingRequest", "serving_embedding", "__call__")
    task = "embed"
    column = _Vectors()
    has_one_shape = True
    table_takes = ("input_type",)

    def samples(self, reply: Body) -> list[Sample]:
        return [Sample(item["embedding"]) for item in reply["data"]]

    def check_samples(self, request: Body, samples: list[Sample], usual: list[Sample] | None) -> None:
        inputs = self.prompts_in(request)
        if "input" in request and len(samples) != inputs:
            raise OddReply(f"The reply has {len(samples)} vectors for {inputs} inputs.")
        if request.get("embed_dtype", "float32") != "float32":
            return
        widths = [self.column.width(self.column.cell(sample.output)) for sample in (*samples, *(usual or ()))]
        usual_width = widths[-1]
        expected = request.get("dimensions") or usual_width
        for width in widths[: len(samples)]:
            # A server may ignore `dimensions`, so the usual width passes too.
            if width not in (expected, usual_width):
                raise OddReply(f"The vector has {width} numbers, where {expected} are expected.")

    def table_request(self, messages: list[Body]) -> Body:
        return {"encoding_format": "base64", **super().table_request(messages)}
