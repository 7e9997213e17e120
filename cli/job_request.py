"""What `run` and `submit` were asked for, checked before anything starts."""

import io
import os
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from headrace.base.errors import BadRequest
from headrace.base.ids import is_id
from headrace.base.settings import Settings
from headrace.client import Client, Job
from headrace.client.folders import files_of
from headrace.client.job import ID_PREFIXES
from headrace.client.resuming import Limits, resumable_limits
from headrace.formats import jsontext
from headrace.formats.source import Source
from headrace.formats.text import Text
from headrace.jobs import endpoints
from headrace.jobs.batches.reading import check_is_json_lines
from headrace.jobs.batches.recognising import recognise
from headrace.jobs.options import JobOptions
from headrace.jobs.preview.reading import TokenizerInfo, preview
from headrace.jobs.tables.checks import check_options

_FOR_A_BATCH_TOO = ("completion_window", "name")


@dataclass
class JobRequest:
    """`fields` are those of `POST /v1/jobs` for a table, and those of `POST /v1/batches` for a batch."""

    input: str
    model: str | None
    is_table: bool
    fields: dict[str, Any]
    # The model that a batch file names.
    named_model: str | None = None

    @property
    def path(self) -> Path | None:
        return None if self.input.startswith(("s3://", "hf://")) or self._reads_a_job else Path(self.input)

    @property
    def _reads_a_job(self) -> bool:
        return is_id(self.input) and self.input.startswith(ID_PREFIXES) and not Path(self.input).exists()

    @property
    def names_a_job(self) -> bool:
        return self._reads_a_job or "reuse" in self.fields

    @property
    def limits(self) -> Limits | None:
        """None where no retry could go on from a limit."""
        return resumable_limits(self.fields) if self.is_table else None

    @property
    def is_readable_here(self) -> bool:
        """The service at HEADRACE_URL has its own rights on the hub, so a dataset is left for it to read."""
        return bool(self.path) or (self.input.startswith("hf://") and not os.environ.get("HEADRACE_URL"))

    def files(self) -> list[tuple[str, Path | None]]:
        """The input's files on this machine, by name. A hidden file has no path."""
        if self.path is None:
            return []
        return list(files_of(self.path)) if self.path.is_dir() else [(self.path.name, self.path)]

    @classmethod
    def of(
        cls, source: str, model: str | None, table: dict[str, Any], *, priority: int, skip_invalid: bool
    ) -> "JobRequest":
        request = cls(source, model, bool(table.keys() & {"prompt", "messages", "audio"}), {"priority": priority})
        if request.path and not (request.path.is_file() or request.path.is_dir()):
            raise BadRequest(f"{source} is not a file or a folder.")
        if request.is_table:
            if skip_invalid:
                raise BadRequest("--skip-invalid-lines is for batch files. A table's bad rows fail on their own.")
            request.fields |= table
            check_options(request.spec())
        elif not (request.path and request.path.is_file()):
            raise BadRequest(f"{source} is read as a table, which needs --prompt or --messages.")
        elif table.keys() - {"output", *_FOR_A_BATCH_TOO} or "uri" in table.get("output", {}):
            raise BadRequest("These options are for a table, which needs --prompt or --messages.")
        else:
            endpoint, request.named_model = _endpoint_and_model(request.path)
            request.fields |= {"endpoint": endpoint, "skip_invalid_lines": skip_invalid}
            request.fields |= {name: table[name] for name in _FOR_A_BATCH_TOO if table.get(name)}
        return request

    def spec(self) -> JobOptions:
        if half := jsontext.lone_surrogate(self.fields):
            raise BadRequest(f"An option holds {half}, which is not text. Is the terminal set to UTF-8?")
        try:
            fields = {"input": self.input, "model": self.model or "", **self.fields}
            return TypeAdapter(JobOptions).validate_python(fields)
        except ValidationError as error:
            fault = error.errors()[0]
            raise BadRequest(f"Invalid {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None

    def preview_here(
        self, settings: Settings, seconds: float, tokenizer: TokenizerInfo | None = None
    ) -> dict[str, Any]:
        return preview(self._sources(), self.spec(), settings, seconds, tokenizer)

    def _sources(self) -> list[Source]:
        if self.path is None:
            from headrace.storage import inputs

            return inputs.sources(None, inputs.of_dataset(self.input, self.spec().read))
        files = sorted(self.files(), key=itemgetter(0))
        if not any(path for _, path in files):
            raise BadRequest(f"The folder {self.input} has no files.")
        return [_source(name, path) for name, path in files]

    def fields_for(self, client: Client) -> dict[str, Any]:
        """The fields to send. A table's job has the service's only model, unless it names one."""
        if not self.is_table:
            return self.fields
        if self.model is None:
            models = client.models()
            if len(models) != 1:
                raise BadRequest(f"Choose a model with --model. The service has: {', '.join(models) or 'none'}.")
            self.model = models[0]
        return {"model": self.model, **self.fields}

    def submit(self, client: Client) -> Job:
        if self.is_table:
            return client.create_job(input=self.path or self.input, **self.fields_for(client))
        return client.create_batch(client.upload(self.input), **self.fields)

    def check_for_service(self) -> None:
        if not self.is_table and self.model not in (None, self.named_model):
            raise BadRequest(f"A batch file names its own model, {self.named_model!r}. Leave --model out.")


def _source(name: str, path: Path | None) -> Source:
    if path is None:
        return Source(name, 0, io.BytesIO)
    return Source(name, path.stat().st_size, lambda: path.open("rb"))


def _endpoint_and_model(path: Path) -> tuple[str, str | None]:
    """Read a batch file's start. With no prompt, the input can only be a batch, so the service names its faults."""
    with path.open("rb") as file:
        text = Text(file, Settings.model_construct())
        has_ids = b'"custom_id"' in text.head
        if has_ids:
            check_is_json_lines(text)
        found = recognise(text)
    if not (found.is_batch or found.endpoint or has_ids):
        raise BadRequest(f"{path} has no OpenAI batch requests. For a table, give --prompt '… {{{{ column }}}} …'.")
    return found.endpoint or endpoints.CHAT, found.model
