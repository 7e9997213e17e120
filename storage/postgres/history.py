"""How fast each model has run, for a preview to predict from. A row of `spells` is one worker's busy period."""

import sqlalchemy as sa

from headrace.jobs.preview.forecast import BusyPeriod, History
from headrace.storage.postgres import catalog, replicas
from headrace.storage.postgres.database import Database
from headrace.storage.postgres.keys import Caller
from headrace.storage.postgres.tables import spells

# This is enough for several kinds of job, and few enough that new hardware soon shows in a forecast.
_KEPT_PERIODS = 200
_RECENT_JOBS = 50


def note(db: Database, base: str, period: BusyPeriod) -> None:
    db.execute(spells.insert().values(model=base, **period._asdict()))


def of_model(db: Database, caller: Caller, model: str, base: str) -> History:
    """The busy periods of the engine `base`, which hold no owner's text, and the caller's own jobs on `model`."""
    columns = [spells.c[name] for name in BusyPeriod._fields]
    latest = sa.select(*columns).where(spells.c.model == base).order_by(spells.c.id.desc()).limit(_KEPT_PERIODS)
    jobs = catalog.page(db, caller, None, _RECENT_JOBS, model=model, status="completed")
    workers = db.number(f"SELECT count(*) FROM {replicas.LIVE} replica WHERE model = :model", model=model)
    return History(db.fetch(BusyPeriod, latest), jobs, workers)


def forget_old(db: Database) -> None:
    statement = """
        DELETE FROM spells WHERE id IN (
            SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY model ORDER BY id DESC) AS age FROM spells) aged
            WHERE age > :kept)"""
    db.execute(statement, kept=_KEPT_PERIODS)
