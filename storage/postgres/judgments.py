"""The verdicts of a job's review. They are deleted with the job."""

from typing import NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from headrace.jobs.quality.review_judging import Judgment
from headrace.jobs.quality.review_order import MOST_PLACES
from headrace.storage.postgres.database import Transaction
from headrace.storage.postgres.tables import judgments


class Counts(NamedTuple):
    rows: int
    correct: int
    # The rows that have a right answer.
    answers: int
    last_place: int


def put(db: Transaction, job_id: str, place: int, judgment: Judgment) -> None:
    values = msgspec.structs.asdict(judgment)
    statement = insert(judgments).values(job_id=job_id, place=place, **values)
    db.execute(statement.on_conflict_do_update(constraint=judgments.primary_key, set_=values))


def remove(db: Transaction, job_id: str, place: int) -> None:
    db.execute(judgments.delete().filter_by(job_id=job_id, place=place))


def by_place(db: Transaction, job_id: str, first: int = 1, last: int = MOST_PLACES) -> dict[int, Judgment]:
    columns = [judgments.c[name] for name in ("place", *Judgment.__struct_fields__)]
    query = sa.select(*columns).where(judgments.c.job_id == job_id, judgments.c.place.between(first, last))
    rows = db.fetch(tuple[int, int, str | None, bool, str | None], query)
    return {row[0]: Judgment(*row[1:]) for row in rows}


def counts(db: Transaction, job_id: str) -> Counts:
    statement = """
        SELECT count(*), count(*) FILTER (WHERE correct), count(answer), coalesce(max(place), 0)
        FROM judgments WHERE job_id = :job"""
    return db.fetch_one(Counts, statement, job=job_id)
