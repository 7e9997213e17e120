"""Finds the rows whose request an earlier job answered, by sorting both jobs' rows by their fingerprints."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import msgspec

from headrace.formats.sorting import Sorter
from headrace.jobs.endpoints import Body, Endpoint, filling, media, thinking
from headrace.jobs.planning.known import EarlierAnswers, KnownAnswer
from headrace.jobs.planning.ordering import Row
from headrace.jobs.records import Result

_FINGERPRINT = attrgetter("fingerprint")
# Filling in is only a quicker way to an answer.
_IGNORED = ("model", filling.FIELD)
EARLIER_ORDER = attrgetter("fingerprint", "row")
# Each media version takes a request to S3, so they are looked up in bulk.
_LOOKUPS_AT_ONCE = 32
_MOST_WAITING_ROWS = 1024
_MOST_WAITING_BYTES = 8 * 2**20


class Fingerprints:
    """Two requests share a fingerprint if their fields, media, model revision and sampling defaults are the same.

    Fingerprints are stored with known answers, so a change here makes earlier jobs' rows run again.
    """

    def __init__(self, endpoint: Endpoint, model: str | None, pin: str | None) -> None:
        self._seeded = hashlib.blake2b(msgspec.json.encode([endpoint.path, model, pin]), digest_size=16)

    def of(self, body: Body, media_versions: Sequence[str | None] = ()) -> bytes:
        """A version of None is unknown. No answer is recorded with None, so such a request matches nothing."""
        ignored = (*_IGNORED, thinking.FIELD) if _thinks_as_usual(body) else _IGNORED
        # Only the top level is sorted, since the order of a schema's keys changes the answer.
        kept = (name for name, value in body.items() if name not in ignored and value is not None)
        fields = sorted((name, _plain(body[name])) for name in kept)
        digest = self._seeded.copy()
        digest.update(msgspec.json.encode(fields))
        if media_versions:
            digest.update(msgspec.json.encode(media_versions))
        return digest.digest()


def _thinks_as_usual(body: Body) -> bool:
    """Thinking is off by default under a constraint, so a request that says so matches one that does not."""
    return body.get(thinking.FIELD) is False and ("structured_outputs" in body or "response_format" in body)


def _plain(value: object) -> object:
    """Make 0.0, which a command-line flag gives, the same as 0."""
    return int(value) if type(value) is float and value.is_integer() else value


class _NewRow(msgspec.Struct, array_like=True, gc=False):
    fingerprint: bytes
    row: Row


@dataclass
class Reuse:
    """`earlier` is sorted by EARLIER_ORDER. `version_of` gives the ETag of the image or sound at an address."""

    endpoint: Endpoint
    fingerprints: Fingerprints
    earlier: EarlierAnswers
    scratch: Path | None
    version_of: Callable[[str], str | None]

    def __post_init__(self) -> None:
        self.found = 0
        self._new_rows = Sorter(_NewRow, lambda new: new.row.size(), self.scratch, _FINGERPRINT)
        # The rows that wait for the versions of their media, each with its request and its URLs.
        self._waiting: list[tuple[Row, Body, list[str]]] = []
        self._waiting_bytes = 0

    def add(self, row: Row, body: Body) -> None:
        parts = self.endpoint.media_parts(body, row.text + row.rest)
        addresses = [place.url for place in media.places(parts) if not media.is_data(place.url)]
        if not addresses:
            self._new_rows.add(_NewRow(self.fingerprints.of(body), row))
            return
        self._waiting.append((row, body, addresses))
        self._waiting_bytes += row.size()
        if len(self._waiting) >= _MOST_WAITING_ROWS or self._waiting_bytes >= _MOST_WAITING_BYTES:
            self._look_up_versions()

    def _look_up_versions(self) -> None:
        distinct = list({address for *_, addresses in self._waiting for address in addresses})
        with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
            versions = dict(zip(distinct, pool.map(self.version_of, distinct), strict=True))
        for row, body, addresses in self._waiting:
            self._new_rows.add(_NewRow(self.fingerprints.of(body, [versions[address] for address in addresses]), row))
        self._waiting, self._waiting_bytes = [], 0

    def match(self) -> Iterator[KnownAnswer | Row]:
        """For each row that was added, its earlier answer, or the row itself if it has to run."""
        self._look_up_versions()
        groups = groupby(self.earlier.results, _FINGERPRINT)
        no_more: tuple[bytes | None, Iterator[Result]] = None, iter(())
        earlier_fingerprint, results = next(groups, no_more)
        for fingerprint, new_rows in groupby(self._new_rows, _FINGERPRINT):
            while earlier_fingerprint is not None and earlier_fingerprint < fingerprint:
                earlier_fingerprint, results = next(groups, no_more)
            matching = results if earlier_fingerprint == fingerprint else ()
            answers = filter(self._can_reuse, matching)
            yield from self._paired((each.row for each in new_rows), answers)

    def _can_reuse(self, result: Result) -> bool:
        result.id = b""  # An id means something only to its own job.
        return self.earlier.accepts(result)

    def _paired(self, rows: Iterator[Row], answers: Iterator[Result]) -> Iterator[KnownAnswer | Row]:
        """Each copy of a sampled request needs its own answer, so copies beyond the earlier job's are run."""
        answer = None
        for row in rows:
            answer = next(answers, answer if row.foldable else None)
            if answer is None:
                yield row
            else:
                self.found += 1
                known = self.earlier.known(answer)
                known.row, known.id, known.request = row.number, row.id, row.request()
                yield known
