"""Streams the file in a multipart request to S3. A folder's files become one zip archive."""

from collections.abc import AsyncIterator, Callable
from contextlib import closing
from dataclasses import dataclass, field

from fastapi import Request
from fastapi.concurrency import contextmanager_in_threadpool
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.concurrency import run_in_threadpool

from headrace.api.http.zipping import ZippedFolder
from headrace.base.errors import BadRequest
from headrace.base.settings import MIB
from headrace.storage.s3.streams import ObjectWriter

# The most that a form may hold beside its files.
_FORM_BYTES = 64 * 2**10
_MOST_NAME = 1024


@dataclass
class Form:
    fields: dict[str, str] = field(default_factory=dict)
    filename: str | None = None


class _Parts:
    """Parses a form as it arrives. A file's bytes go to `writer`."""

    def __init__(self, boundary: bytes, file_field: str, folder_field: str | None, writer: ObjectWriter) -> None:
        self.form = Form()
        self.ended = False
        self._file_field = file_field
        self._folder_field = folder_field
        self._writer = writer
        self._folder: ZippedFolder | None = None
        self._name = ""
        self._header, self._value, self._disposition, self._text = bytearray(), bytearray(), b"", bytearray()
        self._small_bytes = self._small_bytes_before_part = 0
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

    def close(self) -> None:
        if self._folder:
            self._folder.close()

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
            # A browser sends a quote in a file's name as %22.
            self._begin_file(options.get(b"filename", b"upload").decode("utf-8", "replace").replace("%22", '"'))
        elif self._name == self._folder_field and self.form.filename is not None:
            raise BadRequest(f"Send '{self._name}' once, before the files.", param=self._name)

    def _begin_file(self, filename: str) -> None:
        """A slash in the name makes no folder, since OpenAI's SDK sends whatever name a program gives one file."""
        if self._folder_field in self.form.fields:
            self._add_to_folder(self.form.fields[self._folder_field], filename)
        elif self.form.filename is None:
            self.form.filename = filename[:_MOST_NAME]
        else:
            advice = f" For a folder, send its name as '{self._folder_field}' before the files."
            raise BadRequest(f"Send one file in a request.{advice if self._folder_field else ''}", param=self._name)

    def _add_to_folder(self, name: str, path: str) -> None:
        self._folder = self._folder or ZippedFolder(self._writer)
        self._folder.begin(path)
        self.form.filename = f"{name[: _MOST_NAME - 4] or f'{len(self._folder.paths)} files'}.zip"
        # The limit on a folder's files is what bounds their headers.
        self._small_bytes = self._small_bytes_before_part

    def _on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._name == self._file_field:
            (self._folder or self._writer).write(data[start:end])
        else:
            self._keep(self._text, data[start:end])

    def _on_part_end(self) -> None:
        self.form.fields[self._name] = self._text.decode("utf-8", "replace")
        self._text.clear()
        self._disposition = b""
        self._small_bytes_before_part = self._small_bytes

    def _on_end(self) -> None:
        self.ended = True


def declared_bytes(request: Request) -> int:
    """The length of the whole form, or 0 if it comes in chunks."""
    return int(request.headers.get("content-length", 0))


async def receive_file(
    request: Request,
    file_field: str,
    writer: ObjectWriter,
    check_size: Callable[[int], None],
    folder_field: str | None = None,
) -> Form:
    """Write the form's file to `writer`, uncommitted. `check_size` raises once there is too much.

    A form that has `folder_field` may have many files after it.
    """
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind != b"multipart/form-data" or not options.get(b"boundary"):
        raise BadRequest("Send the file as multipart/form-data.", param=file_field)
    check_size(declared_bytes(request) - _FORM_BYTES)
    try:
        parts = _Parts(options[b"boundary"], file_field, folder_field, writer)
        async with contextmanager_in_threadpool(closing(parts)):
            async for data in _in_pieces(request):
                await run_in_threadpool(parts.parser.write, data)
                check_size(writer.size)
    except (FormParserError, ValueError) as error:
        raise BadRequest(f"The multipart body is malformed: {error}") from None
    if not parts.ended:
        raise BadRequest("The multipart body ends early.")
    check_size(writer.size)  # An archive ends with the list of its members.
    if parts.form.filename is None:
        message = f"Missing required parameter: '{file_field}'."
        raise BadRequest(message, code="missing_required_parameter", param=file_field)
    return parts.form


async def _in_pieces(request: Request) -> AsyncIterator[bytes]:
    """The body, in pieces that are large enough to be worth a thread."""
    pending = bytearray()
    async for chunk in request.stream():
        pending += chunk
        if len(pending) >= MIB:
            yield bytes(pending)
            pending.clear()
    yield bytes(pending)


def form_schema(file_field: str, optional: dict[str, object] | None = None, **fields: object) -> dict[str, object]:
    """The OpenAPI description of a body that FastAPI does not parse."""
    required = {file_field: {"type": "string", "format": "binary"}, **fields}
    schema = {"type": "object", "properties": (optional or {}) | required, "required": list(required)}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}
