"""Gathers what a calibration learns from, while a job's outcomes are sorted."""

import math
from array import array
from collections import Counter
from typing import NamedTuple

import msgspec

from headrace.jobs import row_ids
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes.replies import ReplyReader
from headrace.jobs.outcomes.verdicts import NEVER_RAN
from headrace.jobs.quality.calibration import Calibration, scores_in
from headrace.jobs.records import Result

# A fit has one number for each label, so more rows than this would add only time and memory.
_ENOUGH_ROWS = 4000
_MOST_SCORES = 1_000_000
# About this many of all the rows show whether the gold rows are typical.
_PROBES = 400
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def _is_picked(number: int, share: float) -> bool:
    """Picks this share of the rows, from all over a table. A row that a share picks is picked by any larger one."""
    return number * _GOLDEN_RATIO % 1 < share


def may_be_evidence(number: int, row_id: bytes) -> bool:
    """Planning runs such rows first. It knows only that the table has at least `number` rows."""
    return row_ids.has_gold(row_id) or _is_picked(number, _PROBES / number)


class GoldRow(NamedTuple):
    """Labels go by their positions among the choices."""

    number: int
    fold: int
    gold: int
    answer: int
    scores: "array[float]"


class Evidence:
    """What it gathers does not depend on the order of the results, so every attempt at assembly has the same fit."""

    def __init__(self, options: JobOptions, calibration: Calibration, job_id: str, rows: int, gold_rows: int) -> None:
        self.gold: list[GoldRow] = []
        # Some of the rows with no gold, counted by their answers.
        self.others: Counter[int] = Counter()
        # Whether all of the picked rows have run.
        self.is_whole = True
        self.labels = options.labels
        self._positions = {label: position for position, label in enumerate(options.labels)}
        self._reader = ReplyReader(options)
        self._job_id = job_id
        self._calibration = calibration
        enough = min(_ENOUGH_ROWS, _MOST_SCORES / len(options.labels))
        self._shares = {True: enough / max(gold_rows, 1), False: _PROBES / rows}

    def add(self, result: Result) -> None:
        if _is_picked(result.row, self._shares[row_ids.has_gold(result.id)]):
            self.is_whole &= result.reply.cause not in NEVER_RAN
            self._keep(result)

    def _keep(self, result: Result) -> None:
        answer = self._reader.read(result)
        if answer.error or not self._calibration.is_for(result, self._job_id):
            return
        gold, given = row_ids.gold_in(result.id), self._positions[answer.output]
        if gold is None:
            self.others[given] += 1
        elif scores := scores_in(msgspec.json.decode(result.reply.body)["choices"][0], self.labels):
            wanted = self._positions[str(gold.parts[0])]
            self.gold.append(GoldRow(result.row, gold.fold, wanted, given, array("d", scores)))
