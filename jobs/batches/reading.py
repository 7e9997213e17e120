"""Reads and validates an OpenAI batch file."""

import re
from collections.abc import Iterator
from typing import IO, Any

from headrace.base.errors import BadInput, BadLines
from headrace.base.settings import Settings
from headrace.jobs import jsontext
from headrace.jobs.endpoints import Body, Endpoint, guided
from headrace.jobs.endpoints.endpoint import SERVER_OWNED
from headrace.jobs.planning.known import KnownAnswer
from headrace.jobs.planning.planner import Plan, Planner
from headrace.jobs.records import Reply
from headrace.jobs.sorting import Sorter
from headrace.jobs.text import Text

MAX_FAULTS = 1000
_MAX_WARNINGS = 20
_NO_ID = b"null"
_ARRAY = re.compile(rb"\s*\[\s*\{")
# The first line leaves a value open, and an indented one goes on with it.
_INDENTED = re.compile(rb"""\s*+\{(?:[^\r\n]*[{\[,:])?[ \t]*+[\r\n]++(?:[ \t]++[^{\s]|")""")
# After either of these, the file is JSON Lines with a bad first line.
_NO_COMMA = re.compile(rb"\}[ \t]*+[\r\n]++\{")
_WHOLE_LINE = re.compile(rb"[\r\n]\{[^\r\n]*\}[ \t]*+(?:[\r\n]|$)")


class _RowSet:
    """Row numbers, at a bit each."""

    def __init__(self, rows: int) -> None:
        self.any = False
        self._bits = bytearray(rows // 8 + 1)

    def add(self, row: int) -> None:
        self.any = True
        self._bits[row >> 3] |= 1 << (row & 7)

    def __contains__(self, row: Any) -> bool:
        return bool(self._bits[row >> 3] & 1 << (row & 7))


def _fault(line: int, code: str, param: str | None, what: str) -> BadInput:
    return BadInput(f"Line {line} {what}.", code=code, param=param, line=line)


class _Checker:
    """Checks lines in turn. The first good one decides the job's model."""

    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        self.model: str | None = None
        self.warnings: dict[str, str] = {}
        self._endpoint = endpoint
        self._urls = endpoint.urls
        self._settings = settings
        self._names = settings.model_names()
        self._known = endpoint.fields

    def body_of(self, request: Any, line: int) -> Body:
        if not isinstance(request, dict):
            raise _fault(line, "invalid_json_line", None, "is not a JSON object")
        for key in ("custom_id", "method", "url", "body"):
            if request.get(key) is None:
                raise _fault(line, "missing_required_parameter", key, f"has no '{key}'")
        if not isinstance(request["custom_id"], str):
            raise _fault(line, "invalid_type", "custom_id", "has a custom_id that is not a string")
        if request["method"] not in ("POST", "post"):
            raise _fault(line, "invalid_value", "method", "has a method other than POST")
        if request["url"] not in self._urls:
            what = f"has the url {request['url']!r:.100}, but the batch's endpoint is {self._endpoint.path}"
            raise _fault(line, "invalid_url", "url", what)
        body = request["body"]
        if not isinstance(body, dict):
            raise _fault(line, "invalid_type", "body", "has a body that is not an object")
        if not isinstance(body.get("model"), str):
            raise _fault(line, "invalid_request", "body.model", "has no model in its body")
        model = self._names.get(body["model"])
        if model is None:
            what = f"names the model {body['model']!r:.100}. {self._settings.missing_model(body['model'])}"
            raise _fault(line, "model_not_found", "body.model", what)
        if not self._endpoint.has_prompt(body):
            prompt = self._endpoint.prompt_field
            raise _fault(line, "invalid_request", f"body.{prompt}", f"has no {prompt} in its body")
        for key in ("stream", "background"):
            if body.get(key):
                raise _fault(line, "streaming_unsupported", f"body.{key}", f"sets {key}, which a batch cannot use")
        if self.model not in (None, model):
            what = f"names the model '{model}', but earlier lines name '{self.model}'. A batch has one model"
            raise _fault(line, "mismatched_model", "body.model", what)
        self.model = body["model"] = model
        if not self._known.issuperset(body):
            self._note_unknown(body, line)
        return body

    def _note_unknown(self, body: Body, line: int) -> None:
        for key in [key for key in body if key not in self._known]:
            if key in SERVER_OWNED:
                del body[key]
            if len(self.warnings) < _MAX_WARNINGS:
                self.warnings.setdefault(key, f"The field {key!a:.100} (first on line {line}) {self._fate(key)}.")

    def _fate(self, key: str) -> str:
        if key in SERVER_OWNED:
            return "belongs to the server, and is left out"
        if key in guided.SUCCESSORS and "structured_outputs" in self._known:
            return f"is gone from vLLM, and is sent as structured_outputs.{guided.SUCCESSORS[key]}"
        return "is unknown to vLLM, which ignores it"


def plan_batch(source: IO[bytes], endpoint: Endpoint, planner: Planner, settings: Settings, skip_invalid: bool) -> Plan:
    """Plan every line. A bad one fails the batch, or with `skip_invalid` only its own row."""
    checker = _Checker(endpoint, settings)
    # Each id, with its line and its row.
    ids = Sorter(tuple[bytes, int, int], lambda seen: len(seen[0]), settings.scratch_dir, run_bytes=8 * 2**20)
    faults: list[BadInput] = []

    def reject(row: int, row_id: bytes, fault: BadInput) -> None:
        if skip_invalid:
            planner.add_known(KnownAnswer(row, row_id, Reply.missing(str(fault.code), fault.message)))
        elif len(faults) < MAX_FAULTS:
            faults.append(fault)

    text, row = Text(source, settings), 0
    for row, (line, data) in enumerate(request_lines(text), 1):
        row_id = _NO_ID
        try:
            request = _parse(data, line)
            if isinstance(request, dict) and isinstance(request.get("custom_id"), (str, int)):
                row_id = jsontext.dump(request["custom_id"])
            body = checker.body_of(request, line)
        except BadInput as fault:
            reject(row, row_id, fault)
            if len(faults) == MAX_FAULTS:
                break
            continue
        ids.add((row_id, line, row))
        if not faults:
            planner.add(row, row_id, body)
    if not row:
        raise BadInput("The file has no requests.", code="empty_file")

    repeats = _RowSet(row)
    last_id, first_line = b"", 0
    for row_id, line, row in ids:
        if row_id != last_id:
            last_id, first_line = row_id, line
            continue
        repeats.add(row)
        message = f"Line {line} repeats the custom_id {row_id.decode():.100} of line {first_line}."
        reject(row, row_id, BadInput(message, code="duplicate_custom_id", param="custom_id", line=line))
    if faults:
        raise BadLines(sorted(faults, key=lambda fault: fault.line or 0))
    plan = planner.finish(checker.model, repeats if repeats.any else ())
    plan.report["warnings"] = [*text.warnings("save the file as UTF-8"), *checker.warnings.values()]
    return plan


def request_lines(text: Text) -> Iterator[tuple[int, bytes]]:
    """A file that is JSON but not JSON Lines has one fault, and not one on every line."""
    is_array = _ARRAY.match(text.head) and not _NO_COMMA.search(text.head)
    if is_array or (_INDENTED.match(text.head) and not _WHOLE_LINE.search(text.head)):
        what, query = ("The file is a JSON array", ".[]") if is_array else ("A request spans several lines", ".")
        message = f"{what}, but each request must be on one line of its own. `jq -c '{query}'` rewrites it so."
        raise BadInput(message, code="invalid_json_line", line=1)
    return text.json_lines()


def _parse(data: bytes, line: int) -> Any:
    try:
        return jsontext.parse(data, finite=True)
    except ValueError as error:
        raise BadInput(f"Line {line} is not valid JSON: {error}.", code="invalid_json_line", line=line) from None
