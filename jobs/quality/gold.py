"""Gives each row of a table its gold as it is planned, and finds what is wrong with the gold before inference."""

from collections.abc import Collection, Iterator, Sequence
from itertools import cycle

from headrace.base.errors import BadRequest, BadRow
from headrace.formats import jsontext
from headrace.formats.tables import cells
from headrace.formats.tables.columns import Columns, check_columns, lookup
from headrace.formats.tables.table import Table
from headrace.jobs import row_ids
from headrace.jobs.options import JobOptions
from headrace.jobs.prompts.values import is_null
from headrace.jobs.quality.calibration import FOLDS
from headrace.jobs.quality.gold_cells import GoldCells, NotAnAnswer
from headrace.jobs.quality.spellings import plain_text
from headrace.jobs.row_ids import Gold

_SHOWN_FAULTS = 5
# With fewer rows, an accuracy's interval is over 30 points wide.
_FEW_ROWS = 30


class GoldIds:
    """Give `of` each of the job's rows in turn, and then call `check`."""

    def __init__(self, options: JobOptions, table: Table, model_labels: Sequence[str] = ()) -> None:
        self.scored = 0
        self._options = options
        self._is_json = table.is_json
        if not table.is_json:
            check_gold_columns(options, [field.name for field in table.fields])
        self._cells = GoldCells(options, table, model_labels)
        self._rows = self._blank = self._shown = self._faulty = 0
        # The first few values that are no answer, each with its first row.
        self._faults: dict[str, tuple[int, NotAnAnswer]] = {}
        self._names = options.names([] if table.is_json else table.schema.names)
        examples = options.examples.rows if options.examples else []
        self._examples = {self._prompt_cells(jsontext.parse(example.cells.encode())) for example in examples}
        self._folds: dict[tuple[str | None, ...], Iterator[bytes]] = {}

    def of(self, row: dict[str, object]) -> bytes:
        """The id of the next row, which is empty if the row is not scored."""
        self._rows += 1
        try:
            parts = self._cells.read(row)
        except NotAnAnswer as fault:
            self._faulty += 1
            if len(self._faults) < _SHOWN_FAULTS:
                self._faults.setdefault(fault.shown, (self._rows, fault))
            return b""
        if parts.count(None) == len(parts):
            self._blank += 1
            return b""
        if self._examples and self._prompt_cells(row) in self._examples:
            self._shown += 1
            return b""
        self.scored += 1
        return self._in_next_fold(parts) if self._options.calibrate else row_ids.of_gold(Gold(parts))

    def _in_next_fold(self, parts: tuple[str | None, ...]) -> bytes:
        """Each label's rows go round the folds, so that every fold has the same mix of labels."""
        if parts not in self._folds:
            start = len(self._folds)
            self._folds[parts] = cycle(row_ids.of_gold(Gold(parts, (start + n) % FOLDS)) for n in range(FOLDS))
        return next(self._folds[parts])

    def _prompt_cells(self, row: dict[str, object]) -> tuple[str, ...] | None:
        try:
            found = [lookup(row, name, {}) for name in self._names]
        except BadRow:
            return None
        return tuple("" if is_null(cell) else plain_text(cells.with_bytes_as_text(cell)) for cell in found)

    def check(self, columns: Collection[str], *, has_every_row: bool) -> list[str]:
        """The warnings, or BadRequest. `columns` are those of the rows that were read."""
        options = self._options
        # JSON rows have only their own keys, so a part of the table may lack the gold.
        if self._is_json and has_every_row and not options.sample:
            check_gold_columns(options, columns)
        check_prompt_lacks_gold(options, columns)
        if self._faults:
            raise self._refusal()
        return list(self._warnings()) if has_every_row else []

    def _refusal(self) -> BadRequest:
        options = self._options
        is_in_place = not (options.sample or options.gold_only or options.chunk)
        examples = [f"{shown} in row {row:,}" if is_in_place else shown for shown, (row, _) in self._faults.items()]
        _, first = next(iter(self._faults.values()))
        message = (
            f"In {self._faulty:,} of the {self._rows:,} rows that were read, the gold is not an answer that the model "
            f"can give: {', '.join(examples)}. It must be {first.wanted}. An empty cell leaves its row unscored."
        )
        return BadRequest(message, code="invalid_gold", param="gold")

    def _warnings(self) -> Iterator[str]:
        options = self._options
        if options.sample and self._blank and self.scored < _FEW_ROWS:
            yield (
                f"Only {self.scored:,} of the sample's {self._rows:,} rows can be scored. To run the rows that have "
                "gold, set gold_only, or add --gold-only."
            )
        elif self._blank == self._rows:
            yield "No row has gold, so nothing is scored."
        if self._shown:
            yield f"Some rows ({self._shown:,}) are also examples, so they are not scored."


def check_gold_columns(options: JobOptions, columns: Collection[str]) -> None:
    try:
        check_columns(options.gold_columns, columns)
    except (BadRequest, BadRow) as error:
        raise BadRequest(f"For gold: {error.message}", code=error.code, param="gold") from None


def check_prompt_lacks_gold(options: JobOptions, columns: Collection[str]) -> None:
    """A prompt that shows the right answer, or a cell that holds it, would make the score worthless."""
    index = Columns(columns)
    for gold in options.gold_columns:
        for name in options.names(columns):
            steps = zip(_steps(index, gold), _steps(index, name), strict=False)
            if all(one == other for one, other in steps):
                message = f"The prompt uses {name!r:.100}, so the model would be shown the gold, {gold!r:.100}."
                raise BadRequest(f"{message} Take it out of the prompt.", code="gold_in_prompt", param="gold")


def _steps(index: Columns, name: str) -> list[str]:
    """The column that a name means, and the path into it."""
    try:
        column, path = index.locate(name) or (name, [])
    except BadRow:
        return [name]
    return [column, *(step.strip().casefold() for step in path)]
