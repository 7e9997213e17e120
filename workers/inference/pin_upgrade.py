"""Upgrades the pins that earlier releases stored, so that their unfinished jobs go on with the same weights.

Release f3fcbdd named a model's folder by each file's size and first bytes, and left an adapter out of the name. Neither
it nor c24d957 picked a reasoning parser, and offline, both named a hub's model as they named a folder. A database
migration cannot upgrade such a pin, because that takes the model's files, which only a worker has.
"""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from headrace.storage.postgres import catalog
from headrace.storage.postgres.database import Database
from headrace.storage.postgres.transitions import jobs
from headrace.workers.engines import revisions

_HEAD_BYTES = 2**22


def with_pin_upgrade(db: Database, model: str, pin: str, feed: Callable[[], None]) -> Callable[[], None]:
    """Upgrade the model's jobs before each `feed`, since a retry of an old job can inherit its pin at any time."""
    fields = json.loads(pin)
    fields.pop("reasoning_parser", None)
    old_pins = {json.dumps(fields, sort_keys=True)}
    if source := revisions.SOURCES.get(fields.get("revision")):
        old_pins.add(json.dumps(fields | {"revision": _old_revision(source)}, sort_keys=True))
    old_pins.discard(pin)
    cached_copy = revisions.CACHED_COPIES.get(fields.get("revision"))

    def upgrade_and_feed() -> None:
        nonlocal cached_copy
        # A digest reads all the weights, so it waits for a job that may need it.
        if cached_copy and catalog.has_digest_pin(db, model):
            for revision in (_old_revision(cached_copy), revisions.digest(cached_copy)):
                old_pins.add(json.dumps(fields | {"revision": revision}, sort_keys=True))
            cached_copy = None
        for old_pin in old_pins:
            jobs.rename_pin(db, model, old_pin, pin)
        feed()

    return upgrade_and_feed


def _old_revision(source: Path | str) -> str:
    if isinstance(source, str):
        return source
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, source.iterdir())):
        with path.open("rb") as file:
            digest.update(f"{path.name} {path.stat().st_size} ".encode() + file.read(_HEAD_BYTES))
    return f"sha256:{digest.hexdigest()[:40]}"
