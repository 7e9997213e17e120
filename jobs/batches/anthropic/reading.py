"""Streams the body of `POST /v1/messages/batches`: once to check it, and later to plan it."""

import codecs
import re
from collections.abc import Iterator
from typing import IO, NamedTuple, cast

from headrace.base.errors import BadInput, BadRequest
from headrace.base.settings import MIB, Settings
from headrace.formats import jsontext
from headrace.formats.jsonscanner import Scanner
from headrace.formats.text import too_long
from headrace.jobs.batches.checking import BodyChecker
from headrace.jobs.endpoints import Body, Endpoint
from headrace.jobs.planning.known import KnownAnswer
from headrace.jobs.planning.planner import Plan, Planner
from headrace.jobs.records import Reply

MOST_REQUESTS = 100_000
MOST_BYTES = 256 * MIB
_CUSTOM_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def _refusal(place: str, what: str, code: str = "invalid_value") -> BadRequest:
    return BadRequest(f"{place}: {what}", code=code, param=place)


class _BodyReader:
    """Reads the body a request at a time. `priority` is known only once every request has been read."""

    def __init__(self, source: IO[bytes], settings: Settings) -> None:
        self.priority = 0
        self._most_bytes = settings.max_line_bytes
        # Unlike a TextIOWrapper, this leaves its source open.
        text = codecs.getreader("utf-8-sig")(source, "surrogateescape")
        self._scanner = Scanner(cast(IO[str], text), self._most_bytes)
        self._place = "body"

    def requests(self) -> Iterator[tuple[str, Body]]:
        """Each request's `custom_id` and `params`. Raises BadRequest."""
        try:
            yield from self._fields()
        except BadInput as error:
            if error.code == "line_too_long":
                raise _refusal(self._place, too_long("It", self._most_bytes).message, "too_large") from None
            raise _refusal(self._place, error.message, "invalid_json") from None

    def _fields(self) -> Iterator[tuple[str, Body]]:
        if self._scanner.peek() != "{":
            raise _refusal("body", 'It must be a JSON object, with a list of "requests".')
        unseen = {"requests", "priority"}
        for key in self._scanner.members():
            if key not in unseen:
                raise _refusal(key[:100], "The field is unknown, or is given twice.", "unknown_parameter")
            unseen.remove(key)
            self._place = key
            if key == "priority":
                self.priority = _priority(self._value())
            elif self._scanner.peek() != "[":
                raise _refusal("requests", "It must be a list.", "invalid_type")
            else:
                for index in self._scanner.items():
                    self._place = f"requests.{index}"
                    yield _request(self._place, self._value())
            self._place = "body"
        self._scanner.finish("object")

    def _value(self) -> object:
        text = self._scanner.value()
        try:
            return jsontext.parse(text, finite=True)
        except ValueError as error:
            raise BadInput(f"It is not valid JSON: {error}.") from None


def _priority(value: object) -> int:
    if type(value) is not int or not -(2**31) <= value < 2**31:
        raise _refusal("priority", "It must be a whole number that fits in 32 bits.")
    return value


def _request(place: str, request: object) -> tuple[str, Body]:
    if not isinstance(request, dict):
        raise _refusal(place, "It must be an object, with a custom_id and params.", "invalid_type")
    custom_id, params = request.get("custom_id"), request.get("params")
    if not isinstance(custom_id, str) or not _CUSTOM_ID.fullmatch(custom_id):
        raise _refusal(f"{place}.custom_id", "It must be text of 1 to 64 letters, digits, _ or -.")
    if not isinstance(params, dict):
        raise _refusal(f"{place}.params", "It must be an object.", "invalid_type")
    extra = request.keys() - {"custom_id", "params"}
    if extra:
        raise _refusal(f"{place}.{min(extra):.100}", "The field is unknown. It may go in params.", "unknown_parameter")
    return custom_id, params


class Checked(NamedTuple):
    custom_ids: list[str]
    model: str
    priority: int


def check_create(source: IO[bytes], settings: Settings) -> Checked:
    """Refuse a fault that concerns the whole batch. As at Anthropic, a fault in `params` fails only its own row."""
    body, names = _BodyReader(source, settings), settings.model_names()
    indexes: dict[str, int] = {}
    model, first_name = None, ""
    for index, (custom_id, params) in enumerate(body.requests()):
        if index == MOST_REQUESTS:
            what = f"There are more than {MOST_REQUESTS:,}, the limit. Split them, or send a file to /v1/batches."
            raise _refusal("requests", what, "too_many_requests")
        first = indexes.setdefault(custom_id, index)
        if first != index:
            what = f"'{custom_id}' is also the custom_id of requests.{first}."
            raise _refusal(f"requests.{index}.custom_id", what, "duplicate_custom_id")
        name = str(params.get("model", ""))
        first_name = first_name or name
        model = model or names.get(name)
        if names.get(name, model) != model:
            what = f"It names the model '{name}', but earlier requests name '{model}'. A batch has one model."
            raise _refusal(f"requests.{index}.params.model", what, "mismatched_model")
    if not indexes:
        raise _refusal("requests", "At least one is needed.", "missing_required_parameter")
    if model is None:
        advice = "The operator can add a name to a model's aliases."
        what = f"There is no model {first_name!r:.100}. {settings.missing_model(first_name)}. {advice}"
        raise _refusal("requests.0.params.model", what, "model_not_found")
    return Checked(list(indexes), model, body.priority)


def plan_requests(source: IO[bytes], endpoint: Endpoint, planner: Planner, settings: Settings) -> Plan:
    checker = BodyChecker(endpoint, settings, unit="request", holder="params")
    for row, (custom_id, params) in enumerate(_BodyReader(source, settings).requests(), 1):
        row_id = jsontext.dump(custom_id)
        try:
            checker.check(params, row)
        except BadInput as fault:
            planner.add_known(KnownAnswer(row, row_id, Reply.of_error(fault)))
        else:
            planner.add(row, row_id, params)
    plan = planner.finish(checker.model)
    plan.report.warnings = list(checker.warnings.values())
    return plan
