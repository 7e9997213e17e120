"""A job's review: its rows in their random order, and the verdicts on them."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from headrace.api.services.judged_jobs import check_has_one_text, check_has_results, table_kind_of
from headrace.api.wire import reviews as wire
from headrace.base.errors import BadRequest, NotFound
from headrace.formats.tables.results import ResultTable
from headrace.formats.tables.table import Table
from headrace.jobs.options import ReviewGold
from headrace.jobs.outcomes.replies import ReplyReader
from headrace.jobs.outcomes.verdicts import RowFilter
from headrace.jobs.quality.review_gold import no_right_answers, snapshot
from headrace.jobs.quality.review_judging import Judging, Judgment
from headrace.jobs.quality.review_order import shuffled
from headrace.jobs.quality.review_table import judged_table
from headrace.jobs.tables import chains
from headrace.jobs.tables.kind import copy_of
from headrace.storage import readers
from headrace.storage.folder import JobFolder
from headrace.storage.postgres import catalog, judgments, segments
from headrace.storage.postgres.keys import OPERATOR, Caller
from headrace.storage.recorded import Found, Recorded
from headrace.storage.services import Services

_LABELS_SECONDS = 2


class Review:
    def __init__(self, services: Services, caller: Caller, job_id: str) -> None:
        """Refuses a job that cannot be reviewed."""
        job = self.job = catalog.get(services.db, caller, job_id)
        self._kind = table_kind_of(job, "reviewed")
        check_has_one_text(job, self._kind.spec, "review")
        check_has_results(job, "reviewed")
        self._services = services
        self._db = services.db
        self._order = shuffled(job.id, segments.recorded_rows(services.db, job.id))
        self.size = len(self._order)

    def view(self) -> wire.Review:
        return wire.Review.of(self.job, self.size, judgments.counts(self._db, self.job.id))

    def rows(self, after: int, limit: int) -> Iterator[tuple[int, Found, Judgment | None]]:
        """Each place with its row, which is read only when it is reached."""
        judged = judgments.by_place(self._db, self.job.id, after + 1, after + limit)
        rows = Recorded(self._services, self.job, RowFilter()).numbered(self._order[after : after + limit])
        return ((place, found, judged.get(place)) for place, found in enumerate(rows, after + 1))

    def judge(self, place: int, given: wire.NewVerdict) -> Judgment:
        self._check(place)
        if (given.correct is None) == (given.answer is None):
            raise BadRequest("Give either correct, or the right answer in answer.", param="correct")
        ((_, found, _),) = self.rows(place - 1, 1)
        judging = Judging(self._reader(), found.result)
        if given.answer is not None:
            judgment = judging.against(given.answer)
        else:
            judgment = judging.right() if given.correct else judging.wrong()
        with self._db.transaction() as tx:
            catalog.get(tx, OPERATOR, self.job.id, hold=True)
            judgments.put(tx, self.job.id, place, judgment)
        return judgment

    def take_back(self, place: int) -> None:
        self._check(place)
        judgments.remove(self._db, self.job.id, place)

    def table(self) -> ResultTable:
        return judged_table(self._copy(), self.job.report, self._judgments())

    def as_examples(self) -> Table:
        if not judgments.counts(self._db, self.job.id).answers:
            raise no_right_answers(self.job)
        return chains.as_table(self.table())

    def as_gold(self) -> ReviewGold:
        scratch_dir = self._services.settings.scratch_dir
        try:
            return snapshot(self.job, self._kind.spec, self._copy(), self._judgments(), scratch_dir)
        except BadRequest as error:
            raise BadRequest(f"For gold: {error.message}", param="gold") from None

    def _reader(self) -> ReplyReader:
        """Only a job with gold has stored its classifier's labels."""
        report, with_gold = self.job.report, replace(self._kind.spec, gold="answer")
        labels = report.model_labels or readers.labels_of(self._services.settings, with_gold, _LABELS_SECONDS)
        return self._kind.reader(replace(self.job, report=msgspec.structs.replace(report, model_labels=labels)))

    def _copy(self) -> Table:
        return copy_of(self.job, JobFolder(self._services, self.job))

    def _judgments(self) -> list[Judgment]:
        return list(judgments.by_place(self._db, self.job.id).values())

    def _check(self, place: int) -> None:
        if not 1 <= place <= self.size:
            raise NotFound(f"The review has {self.size:,} places, counted from 1, so it has no place {place:,}.")
