"""Turns what a reviewer says of a row into whether it is correct, and its right answer."""

import json
from dataclasses import replace

import msgspec
import pyarrow as pa

from headrace.base.errors import BadRequest, BadRow
from headrace.formats.tables import cells
from headrace.formats.tables.table import json_table
from headrace.jobs.outcomes.replies import ReplyReader
from headrace.jobs.outcomes.verdicts import Grade
from headrace.jobs.quality.gold_cells import GoldCells
from headrace.jobs.records import Result
from headrace.jobs.tables.examples import answer_reader


class Judgment(msgspec.Struct, frozen=True):
    """`row` is the row's number in the job, and `output` the job's answer. `answer` is the right one, if known."""

    row: int
    output: str | None
    correct: bool
    answer: str | None


class Judging:
    """The judgments that one row can have. Each method raises BadRequest."""

    def __init__(self, reader: ReplyReader, result: Result) -> None:
        # The labels that a whole answer can be: the choices, or a classifier's own.
        self._labels = [] if reader.fields else reader.parts[0].labels or []
        self._reader = reader
        self._row = result.row
        answer = reader.read(result)
        self._output: str | None = answer.output
        self._parts = reader.parts_of(answer)
        self._usable = self._output if self._parts and self._output and self._output.strip() else None

    def right(self) -> Judgment:
        if self._usable is None:
            message = "The row has no usable answer, so it cannot be correct. Mark it wrong, or give the right answer."
            raise BadRequest(message, param="correct")
        return Judgment(self._row, self._output, True, self._as_gold(self._usable))

    def wrong(self) -> Judgment:
        others = [label for label in self._labels if (label,) != self._parts] if self._usable else []
        return Judgment(self._row, self._output, False, others[0] if len(others) == 1 else None)

    def against(self, given: str) -> Judgment:
        answer = self._as_gold(self._checked(cells.encodable(given)))
        options = replace(self._reader.options, gold="answer")
        model_labels = self._labels if options.endpoint.gives_labels else ()
        parts = GoldCells(options, json_table((), {}), model_labels).read({"answer": answer})
        if parts is None:
            message = f"The answer {given!r:.80} is blank, or is not one that the model can give."
            raise BadRequest(message, param="answer")
        is_correct = Grade.of(parts, self._parts).is_correct
        return Judgment(self._row, self._output, is_correct, parts[0] if self._labels else answer)

    def _checked(self, given: str) -> str:
        """The answer as the model should have written it."""
        try:
            answer = answer_reader(self._reader.options)(given)
            if self._reader.fields:
                self._reader.fields.read(answer)
        except BadRow as error:
            raise BadRequest(f"The row cannot be judged. {error.message}", param="answer") from None
        except (ValueError, RecursionError) as fault:
            raise BadRequest(f"The answer does not fit the schema: {fault!s:.400}", param="answer") from None
        return answer

    def _as_gold(self, output: str) -> str:
        """Where a schema's whole answer is a string, its gold has no quotes."""
        part, *_ = self._reader.parts
        if self._reader.fields and part.name is None and (part.labels or pa.types.is_string(part.kind)):
            value = json.loads(output)
            return cells.encodable(value) if isinstance(value, str) else output
        return output
