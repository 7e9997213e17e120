"""Finds the rows whose request an earlier job answered, by sorting both jobs' rows by their fingerprints."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import msgspec

from headrace.formats.sorting import Sorter
from headrace.jobs.endpoints import Body, Endpoint, media
from headrace.jobs.planning.known import EarlierAnswers, KnownAnswer
from headrace.jobs.planning.rows import Row
from headrace.jobs.records import Result

_FINGERPRINT = attrgetter("fingerprint")
EARLIER_ORDER = attrgetter("fingerprint", "row")
# Each version is a request to S3, so many are asked for at once.
_LOOKUPS_AT_ONCE = 32
_MOST_UNPINNED_ROWS = 1024
_MOST_UNPINNED_BYTES = 8 * 2**20


class Fingerprints:
    """Two requests have one if they ask the same of the same media and weights, under the same sampling defaults.

    They are stored with known answers, so a change here makes earlier jobs' rows run again.
    """

    def __init__(self, endpoint: Endpoint, model: str | None, pin: str | None) -> None:
        self._begun = hashlib.blake2b(msgspec.json.encode([endpoint.path, model, pin]), digest_size=16)

    def of(self, body: Body, media_versions: Sequence[str | None] = ()) -> bytes:
        """No answer was recorded with None for a version, so a request that has one matches nothing."""
        # The order of a request's own fields says nothing. That of a schema's keys does.
        fields = sorted((name, _plain(value)) for name, value in body.items() if name != "model" and value is not None)
        digest = self._begun.copy()
        digest.update(msgspec.json.encode(fields))
        if media_versions:
            digest.update(msgspec.json.encode(media_versions))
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
        earlier: EarlierAnswers,
        scratch: Path | None,
        version_of: Callable[[str], str | None],
    ) -> None:
        """`earlier` is in EARLIER_ORDER. `version_of` gives the ETag of the image or sound at an address."""
        self.found = 0
        self._endpoint = endpoint
        self._fingerprints = fingerprints
        self._earlier = earlier
        self._held = Sorter(_Held, _Held.size, scratch, _FINGERPRINT)
        self._version_of = version_of
        # Rows that wait for the versions at their addresses.
        self._unpinned: list[tuple[Row, Body, list[str]]] = []
        self._unpinned_bytes = 0

    def hold(self, row: Row, body: Body) -> None:
        parts = self._endpoint.media_parts(body, row.text + row.rest)
        addresses = [place.url for place in media.places(parts) if not media.is_data(place.url)]
        if not addresses:
            self._held.add(_Held(self._fingerprints.of(body), row))
            return
        self._unpinned.append((row, body, addresses))
        self._unpinned_bytes += row.size()
        if len(self._unpinned) >= _MOST_UNPINNED_ROWS or self._unpinned_bytes >= _MOST_UNPINNED_BYTES:
            self._pin()

    def _pin(self) -> None:
        distinct = list({address for *_, addresses in self._unpinned for address in addresses})
        with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
            versions = dict(zip(distinct, pool.map(self._version_of, distinct), strict=True))
        for row, body, addresses in self._unpinned:
            self._held.add(_Held(self._fingerprints.of(body, [versions[address] for address in addresses]), row))
        self._unpinned, self._unpinned_bytes = [], 0

    def sort_out(self) -> Iterator[KnownAnswer | Row]:
        """For each row that was held, its answer, or the row itself."""
        self._pin()
        groups = groupby(self._earlier.results, _FINGERPRINT)
        group = next(groups, None)
        for fingerprint, held in groupby(self._held, _FINGERPRINT):
            while group and group[0] < fingerprint:
                group = next(groups, None)
            results = group[1] if group and group[0] == fingerprint else iter(())
            answers = (result for result in results if self._earlier.accepts(result.reply))
            yield from self._paired((each.row for each in held), answers)

    def _paired(self, rows: Iterator[Row], answers: Iterator[Result]) -> Iterator[KnownAnswer | Row]:
        """Copies of a sampled request each have an answer of their own, so one more copy is run."""
        answer = None
        for row in rows:
            answer = next(answers, answer if row.foldable else None)
            if answer is None:
                yield row
            else:
                self.found += 1
                known = self._earlier.known(answer)
                known.row, known.id, known.request = row.number, row.id, row.request()
                yield known
