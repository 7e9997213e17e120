"""Finds the rows whose request an earlier job answered, by sorting both jobs' rows by their fingerprints."""

import hashlib
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import msgspec

from headrace.jobs.endpoints import Body, Endpoint
from headrace.jobs.planning.known import KnownAnswer
from headrace.jobs.planning.rows import Row
from headrace.jobs.records import Origin, Result
from headrace.jobs.sorting import Sorter

_FINGERPRINT = attrgetter("fingerprint")
EARLIER_ORDER = attrgetter("fingerprint", "row")


class Fingerprints:
    """Two requests have one if they ask the same of the same weights, under the same sampling defaults.

    They are stored with known answers, so a change here makes earlier jobs' rows run again.
    """

    def __init__(self, endpoint: Endpoint, model: str | None, pin: str | None) -> None:
        self._begun = hashlib.blake2b(msgspec.json.encode([endpoint.path, model, pin]), digest_size=16)

    def of(self, body: Body) -> bytes:
        # The order of a request's own fields says nothing. That of a schema's keys does.
        fields = sorted((name, _plain(value)) for name, value in body.items() if name != "model" and value is not None)
        digest = self._begun.copy()
        digest.update(msgspec.json.encode(fields))
        return digest.digest()


def _plain(value: object) -> object:
    """A flag gives 0.0 where a program gives 0."""
    return int(value) if type(value) is float and value.is_integer() else value


class _Held(msgspec.Struct, array_like=True, gc=False):
    fingerprint: bytes
    row: Row

    def size(self) -> int:
        return self.row.size()


class Reuse:
    def __init__(
        self,
        endpoint: Endpoint,
        fingerprints: Fingerprints,
        earlier: Iterator[Result],
        origin: Origin,
        scratch: Path | None,
    ) -> None:
        """`earlier` is in EARLIER_ORDER, and `origin` is its job."""
        self.found = 0
        self._endpoint = endpoint
        self._fingerprints = fingerprints
        self._earlier = earlier
        self._origin = origin
        self._held = Sorter(_Held, _Held.size, scratch, _FINGERPRINT)

    def hold(self, row: Row, body: Body) -> None:
        self._held.add(_Held(self._fingerprints.of(body), row))

    def sort_out(self) -> Iterator[KnownAnswer | Row]:
        """For each row that was held, its answer, or the row itself."""
        groups = groupby(self._earlier, _FINGERPRINT)
        group = next(groups, None)
        for fingerprint, held in groupby(self._held, _FINGERPRINT):
            while group and group[0] < fingerprint:
                group = next(groups, None)
            results = group[1] if group and group[0] == fingerprint else iter(())
            yield from self._paired((each.row for each in held), filter(self._is_answer, results))

    def _paired(self, rows: Iterator[Row], answers: Iterator[Result]) -> Iterator[KnownAnswer | Row]:
        """Copies of a sampled request each have an answer of their own, so one more copy is run."""
        answer = None
        for row in rows:
            answer = next(answers, answer if row.foldable else None)
            if answer is None:
                yield row
            else:
                self.found += 1
                origin = answer.origin or self._origin
                yield KnownAnswer(row.number, row.id, answer.reply, origin, answer.fingerprint, row.request())

    def _is_answer(self, result: Result) -> bool:
        _, _, error = self._endpoint.show(result.reply)
        return error is None
