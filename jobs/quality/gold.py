"""Gives each row of a table its gold as it is planned, and finds what is wrong with the gold before inference."""

from collections.abc import Collection, Iterator, Sequence
from itertools import cycle

from headrace.base.errors import BadRequest, BadRow
from headrace.formats import jsontext
from headrace.formats.tables.columns import Columns, check_columns, loosely
from headrace.formats.tables.table import Table
from headrace.jobs import row_ids
from headrace.jobs.options import JobOptions
from headrace.jobs.quality.calibration import FOLDS
from headrace.jobs.quality.gold_cells import MISSING, GoldCells
from headrace.jobs.quality.spellings import cell_text
from headrace.jobs.row_ids import Gold

# With fewer rows, an accuracy's interval is over 30 points wide.
_FEW_ROWS = 30
_MOST_LABELS = 10_000


class GoldIds:
    """Give `of` each of the job's rows in turn, and then call `check`."""

    def __init__(self, options: JobOptions, table: Table, model_labels: Sequence[str] = ()) -> None:
        self.scored = 0
        self._options = options
        self._is_json = table.is_json
        if not table.is_json:
            check_gold_columns(options, [field.name for field in table.fields])
        self._cells = GoldCells(options, table, model_labels)
        self._blank = self._shown = 0
        self._names = options.names([] if table.is_json else table.schema.names)
        examples = options.examples.rows if options.examples else []
        self._examples = {self._prompt_cells(jsontext.parse(example.cells.encode())) for example in examples}
        self._folds: dict[tuple[str | None, ...], Iterator[bytes]] = {}
        parts = self._cells.parts
        self._never_given = set(parts.scored(options)) if isinstance(options.gold, dict) else set()
        # Any gold could be the answer for these parts, so they can only be watched for the signs of a mistake.
        self._unchecked = [position for position in parts.scored(options) if not parts[position].labels]
        self._seeming_missing = 0
        self._guessed_labels: set[str] | None = set() if parts[0].labels == [] else None

    def of(self, row: dict[str, object]) -> bytes:
        """The id of the next row, which is empty if the row is not scored."""
        parts = self._cells.read(row)
        if parts is None:
            self._blank += 1
            return b""
        if self._unchecked or self._never_given:
            self._watch(parts)
        if self._examples and self._prompt_cells(row) in self._examples:
            self._shown += 1
            return b""
        self.scored += 1
        return self._in_next_fold(parts) if self._options.calibrate else row_ids.of_gold(Gold(parts))

    def _watch(self, parts: tuple[str | None, ...]) -> None:
        if self._never_given:
            self._never_given = {position for position in self._never_given if parts[position] is None}
        for position in self._unchecked:
            self._seeming_missing += parts[position] in MISSING
        if self._guessed_labels is not None:
            self._guessed_labels.add(str(parts[0]))
            if len(self._guessed_labels) > _MOST_LABELS:
                message = f"The gold has over {_MOST_LABELS:,} different values, so they are not a classifier's labels."
                raise BadRequest(message, code="invalid_gold", param="gold")

    def _in_next_fold(self, parts: tuple[str | None, ...]) -> bytes:
        """Each label's rows go round the folds, so that every fold has the same mix of labels."""
        if parts not in self._folds:
            start = len(self._folds)
            self._folds[parts] = cycle(row_ids.of_gold(Gold(parts, (start + n) % FOLDS)) for n in range(FOLDS))
        return next(self._folds[parts])

    def _prompt_cells(self, row: dict[str, object]) -> tuple[str, ...]:
        return tuple(cell_text(row, name) for name in self._names)

    def check(self, columns: Collection[str], *, has_every_row: bool) -> list[str]:
        """The warnings, or BadRequest. `columns` are those of the rows that were read."""
        options = self._options
        # JSON rows have only their own keys, so a part of the table may lack the gold.
        if self._is_json and has_every_row and not options.sample:
            check_gold_columns(options, columns)
        check_prompt_lacks_gold(options, columns)
        self._cells.check(are_input_rows=not (options.sample or options.chunk))
        return list(self._warnings()) if has_every_row else []

    def _warnings(self) -> Iterator[str]:
        rows = self._cells.rows
        if self._options.sample and self._blank and self.scored < _FEW_ROWS:
            yield (
                f"Only {self.scored:,} of the sample's {rows:,} rows can be scored. To run the rows that have gold, "
                "set gold_only, or add --gold-only."
            )
        elif self._blank == rows:
            yield "No row has gold, so nothing is scored."
        elif self._never_given:
            names = [self._cells.parts[position].name for position in sorted(self._never_given)]
            yield f"No row has gold for some properties, so they are not scored: {names!s:.400}."
        if self._shown:
            yield f"Some rows ({self._shown:,}) are also examples, so they are not scored."
        if self._seeming_missing:
            yield (
                f"Some gold cells ({self._seeming_missing:,}) have text such as NA or NULL, which is scored as the "
                "right answer. If it means that there is no gold, empty those cells."
            )
        if self._guessed_labels:
            yield "The classifier's labels are unknown here, so gold is right only if it is a label's name."


def check_gold_columns(options: JobOptions, columns: Collection[str]) -> None:
    try:
        check_columns(options.gold_columns, columns)
    except (BadRequest, BadRow) as error:
        raise BadRequest(f"For gold: {error.message}", code=error.code, param="gold") from None


def check_prompt_lacks_gold(options: JobOptions, columns: Collection[str]) -> None:
    if name := gold_in_prompt(options, columns):
        message = f"The prompt uses {name!r:.100}, so the model would be shown the gold. Take it out of the prompt."
        raise BadRequest(message, code="gold_in_prompt", param="gold")


def gold_in_prompt(options: JobOptions, columns: Collection[str]) -> str | None:
    """The name by which the prompt shows the gold, a part of it, or a cell that holds it."""
    if not options.gold:
        return None
    index = Columns(columns)
    golds = [_steps(index, gold) for gold in options.gold_columns]
    for name in options.names(columns):
        steps = _steps(index, name)
        if any(steps[: len(gold)] == gold[: len(steps)] for gold in golds):
            return name
    return None


def _steps(index: Columns, name: str) -> list[str]:
    """The column that a name means, and the path into it."""
    try:
        column, path = index.locate(name) or (name, [])
    except BadRow:
        return [name]
    return [column, *map(loosely, path)]
