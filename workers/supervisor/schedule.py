"""What a worker remembers of its models from one turn to the next, and whose turn comes next."""

import math
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from headrace.base.ids import new_id
from headrace.base.settings import Settings
from headrace.storage.postgres.replicas import ModelInfo, Need, unloaded

_LONGEST_REST_SECONDS = 900
# Weights may be put back, or an adapter mended, so what a load found is not believed for ever.
_MEMORY_SECONDS = 600


@dataclass
class Record:
    """One model's turns so far."""

    ended_at: float = -math.inf
    load_seconds: float = 0
    # Failed loads in a row, and when it may be tried again.
    failures: int = 0
    rests_until: float = 0
    # Whether its engine starts afresh, in case it was the warm start that failed.
    is_cold: bool = False
    # Multiplies the time that it has to load or to drain, so that a slow load or a long row does end.
    stretch: int = 1
    shortcut_deaths: Mapping[str, int] = field(default_factory=dict)


@dataclass
class Rota:
    """`records` are by base, and `seats` by model. With `exit_code` set, no turn follows."""

    records: dict[str, Record]
    seats: dict[str, ModelInfo]
    lease_seconds: float
    worker_id: str = field(default_factory=lambda: new_id("worker_"))
    pid: int = field(default_factory=os.getpid)
    settled: dict[str, dict[str, Any]] = field(default_factory=dict)
    chosen: str | None = None
    loading: str | None = None
    exit_code: int | None = None

    @classmethod
    def of(cls, settings: Settings, bases: Iterable[str]) -> Self:
        records = {base: Record() for base in bases}
        seats = {name: unloaded(base) for base in records for name in (base, *settings.adapters_of(base))}
        return cls(records, seats, settings.lease_seconds)

    def wanted(self, needs: Iterable[Need]) -> dict[str, int]:
        """The bases that have work which this worker could do, each with the other workers that could. Best first."""
        crews: dict[str, int] = {}
        for need in filter(self._could_serve, needs):
            base = self.seats[need.model]["base"]
            crews[base] = min(need.crew, crews.get(base, need.crew))
        return dict(sorted(crews.items(), key=lambda item: (item[1], self.records[item[0]].ended_at)))

    def _could_serve(self, need: Need) -> bool:
        seat = self.seats[need.model]
        record = self.records[seat["base"]]
        if record.failures:
            return time.monotonic() >= record.rests_until
        if time.monotonic() - record.ended_at > _MEMORY_SECONDS:
            return True
        return not seat["error"] and (seat["pin"] is None or need.pin in (None, seat["pin"]))

    def standby(self, crews: Mapping[str, int]) -> str:
        """The model to load while none has work. The one that had some last is the likeliest to get more."""
        records = self.records
        return min(records, key=lambda base: (records[base].failures, crews.get(base, 0), -records[base].ended_at))

    def note_failure(self, base: str, error: str | None = None) -> None:
        record = self.records[base]
        rest = min(self.lease_seconds * 2 ** min(record.failures, 16), _LONGEST_REST_SECONDS)
        record.failures += 1
        record.rests_until = time.monotonic() + rest
        record.is_cold = True
        if error:
            self.seats |= {name: unloaded(base, error) for name, seat in self.seats.items() if seat["base"] == base}

    @property
    def is_hopeless(self) -> bool:
        return all(record.failures for record in self.records.values())

    def as_settled(self, settings: Settings) -> Settings:
        """A hub's branch may move between turns, which would strand the jobs that are half done."""
        models = {name: model.model_copy(update=self.settled.get(name)) for name, model in settings.models.items()}
        return settings.model_copy(update={"models": models})
