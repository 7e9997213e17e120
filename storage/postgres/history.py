"""What each model has done here, for a preview to predict from."""

import sqlalchemy as sa

from headrace.jobs.preview.forecast import History, Spell
from headrace.storage.postgres import catalog, replicas
from headrace.storage.postgres.database import Database
from headrace.storage.postgres.keys import Caller
from headrace.storage.postgres.tables import spells

# Enough for several kinds of job, and few enough that new hardware soon shows.
_KEPT_SPELLS = 200
_RECENT_JOBS = 50


def note(db: Database, base: str, spell: Spell) -> None:
    db.all(spells.insert().values(model=base, **spell._asdict()))


def of_model(db: Database, caller: Caller, model: str, base: str) -> History:
    """Spells are of the engine that it runs in, and hold no owner's text. Jobs are the caller's own."""
    columns = [spells.c[name] for name in Spell._fields]
    latest = sa.select(*columns).where(spells.c.model == base).order_by(spells.c.id.desc()).limit(_KEPT_SPELLS)
    jobs = catalog.page(db, caller, None, _RECENT_JOBS, model=model, status="completed")
    workers = db.number(f"SELECT count(*) FROM {replicas.LIVE} seat WHERE model = :model", model=model)
    return History([Spell(*row) for row in db.all(latest)], jobs, workers)


def forget_old(db: Database) -> None:
    statement = """
        DELETE FROM spells WHERE id IN (
            SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY model ORDER BY id DESC) AS age FROM spells) aged
            WHERE age > :kept)"""
    db.all(statement, kept=_KEPT_SPELLS)
