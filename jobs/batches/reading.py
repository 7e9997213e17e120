"""Reads and validates an OpenAI batch file."""

import re
from typing import IO, Any

from headrace.base.errors import BadInput, BadLines
from headrace.base.settings import Settings
from headrace.formats import jsontext
from headrace.formats.jsonscanner import not_json
from headrace.formats.sorting import Sorter
from headrace.formats.text import Text
from headrace.jobs.batches.checking import BodyChecker
from headrace.jobs.endpoints import Body, Endpoint
from headrace.jobs.planning.known import KnownAnswer
from headrace.jobs.planning.planner import Plan, Planner
from headrace.jobs.records import Reply

MAX_FAULTS = 1000
_NO_ID = b"null"
_ARRAY = re.compile(rb"\s*\[\s*\{")
# The first line leaves a value open, and an indented line continues it.
_INDENTED = re.compile(rb"""\s*+\{(?:[^\r\n]*[{\[,:])?[ \t]*+[\r\n]++(?:[ \t]++[^{\s]|")""")
# If either pattern matches too, the file is JSON Lines with a bad first line.
_NO_COMMA = re.compile(rb"\}[ \t]*+[\r\n]++\{")
_WHOLE_LINE = re.compile(rb"[\r\n]\{[^\r\n]*\}[ \t]*+(?:[\r\n]|$)")


class _RowSet:
    """A bitmap of row numbers."""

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


def _body_of(request: object, line: int, urls: tuple[str, ...]) -> Body:
    """`urls` are the names of the batch's endpoint, with its path first."""
    if not isinstance(request, dict):
        raise _fault(line, "invalid_json_line", None, "is not a JSON object")
    for key in ("custom_id", "method", "url", "body"):
        if request.get(key) is None:
            raise _fault(line, "missing_required_parameter", key, f"has no '{key}'")
    if not isinstance(request["custom_id"], str):
        raise _fault(line, "invalid_type", "custom_id", "has a custom_id that is not a string")
    if request["method"] not in ("POST", "post"):
        raise _fault(line, "invalid_value", "method", "has a method other than POST")
    if request["url"] not in urls:
        what = f"has the url {request['url']!r:.100}, but the batch's endpoint is {urls[0]}"
        raise _fault(line, "invalid_url", "url", what)
    body = request["body"]
    if not isinstance(body, dict):
        raise _fault(line, "invalid_type", "body", "has a body that is not an object")
    return body


def plan_batch(source: IO[bytes], endpoint: Endpoint, planner: Planner, settings: Settings, skip_invalid: bool) -> Plan:
    """Plan every line. A bad line fails the batch, or with `skip_invalid` only its own row."""
    checker, urls = BodyChecker(endpoint, settings, unit="line", holder="body"), endpoint.urls
    # Sorting each custom_id with its line and row finds duplicates in flat memory.
    ids = Sorter(tuple[bytes, int, int], lambda seen: len(seen[0]), settings.scratch_dir, run_bytes=8 * 2**20)
    faults: list[BadInput] = []

    def reject(row: int, row_id: bytes, fault: BadInput) -> None:
        if skip_invalid:
            planner.add_known(KnownAnswer(row, row_id, Reply.missing(str(fault.code), fault.message)))
        elif len(faults) < MAX_FAULTS:
            faults.append(fault)

    text, row = Text(source, settings), 0
    check_is_json_lines(text)
    for row, (line, data) in enumerate(text.json_lines(), 1):
        row_id = _NO_ID
        try:
            request = _parse(data, line)
            if isinstance(request, dict) and isinstance(request.get("custom_id"), (str, int)):
                row_id = jsontext.dump(request["custom_id"])
            body = _body_of(request, line, urls)
            checker.check(body, line)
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
        what = f"repeats the custom_id {row_id.decode():.100} of line {first_line}"
        reject(row, row_id, _fault(line, "duplicate_custom_id", "custom_id", what))
    if faults:
        raise BadLines(sorted(faults, key=lambda fault: fault.line or 0))
    plan = planner.finish(checker.model, repeats if repeats.any else ())
    plan.report.warnings = [*text.warnings("save the file as UTF-8"), *checker.warnings.values()]
    return plan


def check_is_json_lines(text: Text) -> None:
    """Refuse a file that is JSON but not JSON Lines with one error, and not with an error for every line."""
    is_array = _ARRAY.match(text.head) and not _NO_COMMA.search(text.head)
    if is_array or (_INDENTED.match(text.head) and not _WHOLE_LINE.search(text.head)):
        what, query = ("The file is a JSON array", ".[]") if is_array else ("A request spans several lines", ".")
        message = f"{what}, but each request must be on one line of its own. `jq -c '{query}'` rewrites it so."
        raise BadInput(message, code="invalid_json_line", line=1)


def _parse(data: bytes, line: int) -> object:
    try:
        return jsontext.parse(data, finite=True)
    except ValueError as error:
        raise not_json(line, str(error)) from None
