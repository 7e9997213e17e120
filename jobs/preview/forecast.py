"""Predicts a job's time from what its model has done here.

A worker's time is taken to be a price for each request, each prompt token that it computes, each token that it
writes, and each step, which a trial's few rows pay for alone. The prices are fitted to the spells for which workers
were busy, and most to those that were like this job.
"""

import math
from collections.abc import Sequence
from itertools import product
from statistics import fmean
from typing import Any, NamedTuple

from headrace.jobs.job import Job
from headrace.jobs.options import JobOptions
from headrace.jobs.tables.kind import TableKind

# In prompt tokens: the price of a token written, of a request and of a step. One kind of job cannot tell them, so the
# first of each stands until the history says otherwise.
_PRICES = ((2, 1, 1.5, 3, 4, 6, 9, 14, 20, 30), (4, 1, 10, 25, 60, 150, 400, 1000), (25, 80, 250))
_STUBBORNNESS = 0.03
_ROWS_A_STEP = 256
# A spell that is this many times unlike the job, in tokens for each request, counts for half.
_UNLIKE = 1.25
_LEAST_LIKENESS = 0.1
# Planning and assembly.
_SECONDS_A_JOB = 0.3
_SECONDS_A_ROW = 5e-5
# A worker gets no fewer.
_ROWS_A_WORKER = 16
# With no job to go by.
_LABEL_TOKENS = 2
_USUAL_TOKENS = 200


class Work(NamedTuple):
    requests: float
    computed: float
    written: float
    prompted: float

    def price(self, of_writing: float, of_request: float, of_step: float) -> float:
        steps = self.written / min(self.requests, _ROWS_A_STEP)
        return self.computed + of_writing * self.written + of_request * self.requests + of_step * steps

    def likeness(self, other: "Work") -> float:
        apart = math.dist(self._shape(), other._shape())
        return 1 / (1 + (apart / math.log(_UNLIKE)) ** 2)

    def _shape(self) -> list[float]:
        """A cached token is free to the model, but not to the host, which may be what bounds a job."""
        counts = self.computed, self.written, self.prompted
        return [math.log1p(count / self.requests) for count in counts]


class Spell(NamedTuple):
    """What one worker did without a pause."""

    seconds: float
    requests: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int

    @property
    def work(self) -> Work:
        return Work(self.requests, self.input_tokens - self.cached_tokens, self.output_tokens, self.input_tokens)


class History(NamedTuple):
    """A model's. `jobs` have ended, and the newest is first."""

    spells: Sequence[Spell] = ()
    jobs: Sequence[Job] = ()
    workers: int = 0


def forecast(spec: JobOptions, estimate: dict[str, Any], history: History) -> dict[str, Any]:
    """What to add to a preview's estimate."""
    if not history.spells:
        note = "The time is unknown, since this model has no history here. A trial with limit gives it one."
        return {"seconds": None, "output_tokens": None, "time_note": note}
    requests = estimate["rows_to_run"]
    per_request, is_known = _written(spec, history.jobs)
    has_cache = any(spell.cached_tokens for spell in history.spells)
    computed = estimate["unshared_input_tokens" if has_cache else "input_tokens"]
    workers = max(1, min(history.workers, requests // _ROWS_A_WORKER))
    work = Work(requests, computed, requests * per_request, estimate["input_tokens"])
    running = _seconds(work, history.spells) if requests else 0
    is_new = requests and all(work.likeness(spell.work) < _LEAST_LIKENESS for spell in history.spells)
    doubts = {
        "No job like this one has run, so it is a guess. A trial with limit makes it closer.": is_new or not is_known,
        "The time for images and sounds is not counted apart.": spec.images or spec.audio,
        "It is less by the rows that are reused.": spec.reuse,
    }
    basis = (
        f"The time is for {workers} worker{'s' * (workers > 1)} with no other job, going by "
        f"{sum(spell.requests for spell in history.spells):,} earlier requests."
    )
    return {
        "seconds": round(running / workers + _SECONDS_A_JOB + _SECONDS_A_ROW * estimate["rows"], 1),
        "output_tokens": round(requests * per_request),
        "time_note": " ".join([basis, *(doubt for doubt, holds in doubts.items() if holds)]),
    }


def _seconds(work: Work, spells: Sequence[Spell]) -> float:
    weights = [spell.seconds * work.likeness(spell.work) for spell in spells]

    def fit(prices: tuple[float, ...]) -> tuple[float, float]:
        """How badly these prices fit, and the time that they predict."""
        paces = [math.log(spell.seconds / spell.work.price(*prices)) for spell in spells]
        pace = _median(paces, weights)
        misfit = fmean([abs(each - pace) for each in paces], weights)
        usual = [each[0] for each in _PRICES]
        strangeness = sum(abs(math.log(price / first)) for price, first in zip(prices, usual, strict=True))
        return misfit + _STUBBORNNESS * strangeness, math.exp(pace) * work.price(*prices)

    _, seconds = min(map(fit, product(*_PRICES)))
    return seconds


def _median(values: list[float], weights: list[float]) -> float:
    """A mean would follow the one spell in which a server was down."""
    left = sum(weights) / 2
    for value, weight in sorted(zip(values, weights, strict=True)):
        left -= weight
        if left <= 0:
            return value
    return max(values)


def _written(spec: JobOptions, jobs: Sequence[Job]) -> tuple[float, bool]:
    """The tokens that a request will write, and whether that is more than a guess."""
    if not spec.endpoint.cap_fields:
        return 0, True
    cap = spec.endpoint.token_cap(spec.params)
    if cap == 1 or (cap and spec.params.get("ignore_eos")):
        return cap * spec.samples, True
    ran = [(job.kind.spec, job) for job in jobs if isinstance(job.kind, TableKind) and _requests(job) > 0]
    alike = [(earlier, job) for earlier, job in ran if _answer_form(earlier) == _answer_form(spec)]
    same = [job for earlier, job in alike if (earlier.prompt, earlier.system) == (spec.prompt, spec.system)]
    if closest := same or [job for _, job in alike]:
        return sum(job.tally.output_tokens for job in closest) / sum(map(_requests, closest)), True
    if spec.choices:
        forks = len(spec.choices) / 2 if spec.scores else _LABEL_TOKENS * bool(spec.scored_labels)
        return _LABEL_TOKENS * spec.samples + forks, False
    return min(cap or _USUAL_TOKENS, _USUAL_TOKENS) * spec.samples, False


def _answer_form(spec: JobOptions) -> tuple[Any, ...]:
    limits = spec.endpoint.token_cap(spec.params), spec.samples, spec.params.get("ignore_eos")
    return spec.task, spec.choices, spec.schema, spec.scored_labels, *limits


def _requests(job: Job) -> int:
    return job.tally.completed - job.provenance.kept_rows - job.folded
