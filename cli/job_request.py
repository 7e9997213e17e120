"""What `run` and `submit` were asked for, checked before anything starts."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from headrace.base.errors import BadRequest
from headrace.base.settings import Settings
from headrace.cli.locations import Location
from headrace.client import Client, Job
from headrace.client.examples import with_examples_at
from headrace.client.job import is_review
from headrace.client.resuming import Limits, resumable_limits
from headrace.formats import jsontext
from headrace.formats.tables.options import ReadOptions
from headrace.formats.text import Text
from headrace.jobs import endpoints
from headrace.jobs.batches.reading import check_is_json_lines
from headrace.jobs.batches.recognising import recognise
from headrace.jobs.options import JobOptions
from headrace.jobs.preview.reading import TokenizerInfo, preview
from headrace.jobs.tables.checks import check_options
from headrace.jobs.tables.examples import with_examples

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
    def location(self) -> Location:
        return Location(self.input)

    @property
    def path(self) -> Path | None:
        return self.location.path

    @property
    def examples(self) -> Location | None:
        return Location(self.fields["examples"]["input"]) if "examples" in self.fields else None

    @property
    def proxy(self) -> str | None:
        """The embedding model that the job may need."""
        agreement = self.fields.get("agreement", {})
        return agreement.get("proxy") if agreement.get("target", 1) < 1 else None

    @property
    def tables(self) -> list[Location]:
        return [self.location, self.examples] if self.examples else [self.location]

    @property
    def client_fields(self) -> dict[str, Any]:
        """The fields as the client takes them, where examples to upload are a Path."""
        path = self.examples.path if self.examples else None
        return with_examples_at(self.fields, path) if path else self.fields

    @property
    def names_a_job(self) -> bool:
        return any(table.is_job for table in self.tables) or "reuse" in self.fields or self.has_review_gold

    @property
    def has_review_gold(self) -> bool:
        return is_review(self.fields.get("gold"))

    @property
    def is_readable_here(self) -> bool:
        return all(table.is_readable_here for table in self.tables) and not self.has_review_gold

    @property
    def limits(self) -> Limits | None:
        """None where no retry could go on from a limit."""
        return resumable_limits(self.fields) if self.is_table else None

    @classmethod
    def of(
        cls, source: str, model: str | None, table: dict[str, Any], *, priority: int, skip_invalid: bool
    ) -> "JobRequest":
        request = cls(source, model, bool(table.keys() & {"prompt", "messages", "audio"}), {"priority": priority})
        if request.location.is_missing:
            raise BadRequest(f"{source} is not a file or a folder.")
        if request.is_table:
            if skip_invalid:
                raise BadRequest("--skip-invalid-lines is for batch files. A table's bad rows fail on their own.")
            request.fields |= table
            if request.examples and request.examples.is_missing:
                raise BadRequest(f"--examples {request.examples.typed} is not a file or a folder.")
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
        spec = self._spec_here(settings)
        return preview(self.location.sources(spec.read), spec, settings, seconds, tokenizer)

    def check_here(self, settings: Settings) -> None:
        """Raise for a mistake that shows in the tables that this machine can read."""
        spec = self._spec_here(settings)
        if self.location.is_readable_here:
            preview(self.location.sources(spec.read), spec, settings, 0)

    def _spec_here(self, settings: Settings) -> JobOptions:
        """The options with their examples' rows, and without the examples or gold that only the service can read."""
        spec = self.spec()
        if self.has_review_gold:
            spec = replace(spec, gold=None, gold_only=False, calibrate=False)
        if not (self.examples and self.examples.is_readable_here):
            return replace(spec, examples=None)
        return with_examples(spec, lambda typed: Location(typed).sources(ReadOptions()), settings)

    def fields_for(self, client: Client) -> dict[str, Any]:
        """The fields to send. A table's job has the service's only model, unless it names one."""
        if not self.is_table:
            return self.fields
        if self.model is None:
            models = client.models()
            if len(models) != 1:
                raise BadRequest(f"Choose a model with --model. The service has: {', '.join(models) or 'none'}.")
            self.model = models[0]
        return {"model": self.model, **self.client_fields}

    def submit(self, client: Client) -> Job:
        if self.is_table:
            return client.create_job(input=self.path or self.input, **self.fields_for(client))
        return client.create_batch(client.upload(self.input), **self.fields)

    def check_for_service(self) -> None:
        if not self.is_table and self.model not in (None, self.named_model):
            raise BadRequest(f"A batch file names its own model, {self.named_model!r}. Leave --model out.")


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
