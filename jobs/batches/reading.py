"""Reads and validates an OpenAI batch file."""

import re
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import msgspec

from headrace.base.errors import BadInput, BadLines
from headrace.base.settings import Settings
from headrace.formats import jsontext
from headrace.formats.frames import RECORD_OVERHEAD
from headrace.formats.jsonscanner import not_json
from headrace.formats.sorting import PackedRun, Sorter
from headrace.formats.text import Text
from headrace.jobs.batches.checking import BodyChecker
from headrace.jobs.endpoints import BY_PATH, Body, Endpoint
from headrace.jobs.errands import Crew, Errand, Workbench
from headrace.jobs.planning.known import KnownAnswer
from headrace.jobs.planning.partitions import Partition, SortedPartition, partitioned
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


class _Rejected(msgspec.Struct):
    """A bad line. `fault` has the fields of its error."""

    row: int
    id: bytes
    fault: dict[str, Any]


class _Checked(msgspec.Struct):
    partition: SortedPartition
    # Each valid line's custom_id, line and row.
    ids: PackedRun
    rejected: list[_Rejected]
    model: str | None
    warnings: dict[str, str]


class CheckLines(Errand[_Checked]):
    """`lines` have their numbers, and the first is the row `first_row`. `model` is that of the lines before, if any."""

    output = _Checked

    endpoint: str
    model: str | None
    first_row: int
    lines: list[tuple[int, bytes]]

    def size(self) -> int:
        return sum([len(data) for _, data in self.lines])

    def run(self, bench: Workbench) -> _Checked:
        endpoint = BY_PATH[self.endpoint]
        checker, urls, partition = _checker(endpoint, bench.settings), endpoint.urls, Partition(endpoint)
        checker.model = self.model
        ids, rejected = [], []
        for row, (line, data) in enumerate(self.lines, self.first_row):
            row_id = _NO_ID
            try:
                request = _parse(data, line)
                if isinstance(request, dict) and isinstance(request.get("custom_id"), (str, int)):
                    row_id = jsontext.dump(request["custom_id"])
                body = _body_of(request, line, urls)
                checker.check(body, line)
            except BadInput as fault:
                rejected.append(_Rejected(row, row_id, fault.as_entry()))
                continue
            ids.append((row_id, line, row))
            partition.add(row, row_id, body)
        return _Checked(partition.sorted(), _id_sorter().pack(ids), rejected, checker.model, checker.warnings)


def _checker(endpoint: Endpoint, settings: Settings) -> BodyChecker:
    return BodyChecker(endpoint, settings, unit="line", holder="body")


def _id_sorter(scratch: Path | None = None) -> Sorter[tuple[bytes, int, int]]:
    """Sorting each custom_id with its line and row finds duplicates in flat memory."""
    return Sorter(tuple[bytes, int, int], lambda seen: len(seen[0]), scratch, itemgetter(0))


def plan_batch(source: IO[bytes], endpoint: Endpoint, planner: Planner, crew: Crew, skip_invalid: bool) -> Plan:
    """Plan every line. A bad line fails the batch, or with `skip_invalid` only its own row."""
    settings = crew.bench.settings
    checker, ids = _checker(endpoint, settings), _id_sorter(settings.scratch_dir)
    faults: list[BadInput] = []

    def reject(row: int, row_id: bytes, fault: BadInput) -> None:
        if skip_invalid:
            planner.add_known(KnownAnswer(row, row_id, Reply.missing(str(fault.code), fault.message)))
        elif len(faults) < MAX_FAULTS:
            faults.append(fault)

    text = Text(source, settings)
    check_is_json_lines(text)
    for checked in _checked_partitions(text, endpoint, checker, crew):
        for each in checked.rejected:
            reject(each.row, each.id, BadInput(**each.fault))
        ids.add_run(checked.ids)
        if not faults:
            # With `skip_invalid`, a row must not run before it is known not to repeat a custom_id.
            planner.add_partition(checked.partition, None if skip_invalid else checker.model)
        elif len(faults) == MAX_FAULTS:
            break

    last_id, first_line = b"", 0
    for row_id, line, row in ids:
        if row_id != last_id:
            last_id, first_line = row_id, line
            continue
        planner.withdraw(row)
        what = f"repeats the custom_id {row_id.decode():.100} of line {first_line}"
        reject(row, row_id, _fault(line, "duplicate_custom_id", "custom_id", what))
    if faults:
        raise BadLines(sorted(faults, key=lambda fault: fault.line or 0))
    plan = planner.finish(checker.model)
    if not plan.rows:
        raise BadInput("The file has no requests.", code="empty_file")
    plan.report.warnings = [*text.warnings("save the file as UTF-8"), *checker.warnings.values()]
    return plan


def _checked_partitions(text: Text, endpoint: Endpoint, checker: BodyChecker, crew: Crew) -> Iterator[_Checked]:
    """`checker` comes to know what it would if it had checked every line itself."""

    def numbered() -> Iterator[tuple[int, list[tuple[int, bytes]]]]:
        first_row = 1
        for lines in partitioned(text.json_lines(), lambda line: len(line[1]) + RECORD_OVERHEAD):
            yield first_row, lines
            first_row += len(lines)

    def errand_of(partition: tuple[int, list[tuple[int, bytes]]]) -> CheckLines:
        return CheckLines(endpoint.path, checker.model, *partition)

    for partition, found in crew.map(errand_of, numbered()):
        # The errand may have been made before the batch's model was known.
        is_stale = checker.model not in (None, found.model)
        checked = errand_of(partition).run(crew.bench) if is_stale else found
        checker.model = checked.model
        checker.add_warnings(checked.warnings)
        yield checked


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
        raise not_json(line, str(error), data) from None
