"""Streams the file in a multipart request to S3."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.concurrency import run_in_threadpool

from headrace.base.errors import BadRequest
from headrace.base.settings import MIB
from headrace.storage.s3.streams import ObjectWriter

# The most that a form may hold beside its file.
_FORM_BYTES = 64 * 2**10


@dataclass
class Form:
    fields: dict[str, str] = field(default_factory=dict)
    filename: str | None = None


class _Parts:
    """Parses a form as it arrives. The file's bytes gather in `pending`."""

    def __init__(self, boundary: bytes, file_field: str) -> None:
        self.form = Form()
        self.pending = bytearray()
        self.ended = False
        self._file_field = file_field
        self._name = ""
        self._header, self._value, self._disposition, self._text = bytearray(), bytearray(), b"", bytearray()
        self._small_bytes = 0
        self.parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._keep(self._header, data[start:end]),
                "on_header_value": lambda data, start, end: self._keep(self._value, data[start:end]),
                "on_header_end": self._on_header_end,
                "on_headers_finished": self._on_headers_finished,
                "on_part_data": self._on_part_data,
                "on_part_end": self._on_part_end,
                "on_end": self._on_end,
            },
        )

    def _keep(self, buffer: bytearray, data: bytes) -> None:
        self._small_bytes += len(data)
        if self._small_bytes > _FORM_BYTES:
            raise BadRequest(f"The form's other fields are too large. Send the file as '{self._file_field}'.")
        buffer += data

    def _on_header_end(self) -> None:
        if self._header.lower() == b"content-disposition":
            self._disposition = bytes(self._value)
        self._header.clear()
        self._value.clear()

    def _on_headers_finished(self) -> None:
        options = parse_options_header(self._disposition)[1]
        self._name = options.get(b"name", b"").decode("utf-8", "replace")
        if not self._name:
            raise BadRequest("A part of the form has no name.")
        if self._name == self._file_field:
            if self.form.filename is not None:
                raise BadRequest("Send one file in a request.", param=self._file_field)
            self.form.filename = options.get(b"filename", b"upload").decode("utf-8", "replace")[:1024]

    def _on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._name == self._file_field:
            self.pending += memoryview(data)[start:end]
        else:
            self._keep(self._text, data[start:end])

    def _on_part_end(self) -> None:
        self.form.fields[self._name] = self._text.decode("utf-8", "replace")
        self._text.clear()
        self._disposition = b""

    def _on_end(self) -> None:
        self.ended = True


def declared_bytes(request: Request) -> int:
    """The length of the whole form, or 0 if it comes in chunks."""
    return int(request.headers.get("content-length", 0))


async def receive_file(
    request: Request, file_field: str, writer: ObjectWriter, check_size: Callable[[int], None]
) -> Form:
    """Write the form's file to `writer`, uncommitted. `check_size` raises once there is too much."""
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind != b"multipart/form-data" or not options.get(b"boundary"):
        raise BadRequest("Send the file as multipart/form-data.", param=file_field)
    check_size(declared_bytes(request) - _FORM_BYTES)
    try:
        parts = _Parts(options[b"boundary"], file_field)
        async for chunk in request.stream():
            parts.parser.write(chunk)
            check_size(writer.size + len(parts.pending))
            if len(parts.pending) >= MIB or parts.ended:
                data, parts.pending = bytes(parts.pending), bytearray()
                await run_in_threadpool(writer.write, data)
    except (FormParserError, ValueError) as error:
        raise BadRequest(f"The multipart body is malformed: {error}") from None
    if not parts.ended:
        raise BadRequest("The multipart body ends early.")
    if parts.form.filename is None:
        message = f"Missing required parameter: '{file_field}'."
        raise BadRequest(message, code="missing_required_parameter", param=file_field)
    return parts.form


def form_schema(file_field: str, **fields: object) -> dict[str, object]:
    """The OpenAPI description of a body that FastAPI does not parse."""
    properties = {file_field: {"type": "string", "format": "binary"}, **fields}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}
