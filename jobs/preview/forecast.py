"""Predicts a job's time from how fast its model has run here.

A worker's time is modelled as a cost for each request, each prompt token computed, each token written, and each engine
step, which matters in a trial of a few rows. The costs are fitted to the periods in which workers were busy, with most
weight on the periods that were like this job.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, product
from statistics import fmean
from typing import NamedTuple, TypedDict

from headrace.jobs.endpoints import confidence
from headrace.jobs.job import Job
from headrace.jobs.options import JobOptions
from headrace.jobs.preview.counting import TokenEstimate
from headrace.jobs.tables.kind import TableKind

# The grid to search, in prompt tokens: the cost of a token written, of a request and of a step.
_COSTS = ((2, 1, 1.5, 3, 4, 6, 9, 14, 20, 30), (4, 1, 10, 25, 60, 150, 400, 1000), (25, 80, 250))
# A history of one kind of job cannot separate the costs, so the fit is pulled towards the first value of each.
_PRIOR_WEIGHT = 0.03
_ROWS_A_STEP = 256
# A period whose tokens per request differ from the job's by this factor has half the weight.
_UNLIKE = 1.25
_LEAST_LIKENESS = 0.1
# The time of planning and assembly.
_SECONDS_A_JOB = 0.3
_SECONDS_A_ROW = 5e-5
# A shard has at least this many rows, which limits the workers that a small job can use.
_ROWS_A_WORKER = 16
# An answer's length, when no earlier job shows it.
_LABEL_TOKENS = 2
_USUAL_TOKENS = 200


class Forecast(TypedDict):
    seconds: float | None
    output_tokens: int | None
    time_note: str


class _Work(NamedTuple):
    """`prompted` counts every prompt token, and `computed` those that did not come from the cache."""

    requests: float
    computed: float
    written: float
    prompted: float

    def cost(self, of_writing: float, of_request: float, of_step: float) -> float:
        steps = self.written / min(self.requests, _ROWS_A_STEP)
        return self.computed + of_writing * self.written + of_request * self.requests + of_step * steps

    def likeness(self, other: "_Work") -> float:
        apart = math.dist(self._shape(), other._shape())
        return 1 / (1 + (apart / math.log(_UNLIKE)) ** 2)

    def _shape(self) -> list[float]:
        """A cached token costs the GPU nothing, but still costs the CPU, which may be the bottleneck."""
        return [math.log1p(count / self.requests) for count in (self.computed, self.written, self.prompted)]


class BusyPeriod(NamedTuple):
    """What one worker did without a pause."""

    seconds: float
    requests: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int

    @property
    def work(self) -> _Work:
        return _Work(self.requests, self.input_tokens - self.cached_tokens, self.output_tokens, self.input_tokens)


class History(NamedTuple):
    """One model's busy periods, its completed jobs with the newest first, and its live workers."""

    periods: Sequence[BusyPeriod] = ()
    jobs: Sequence[Job] = ()
    workers: int = 0


def forecast(options: JobOptions, rows: int, tokens: TokenEstimate, history: History) -> Forecast:
    if not history.periods:
        note = "The time is unknown, since this model has no history here. A trial with sample gives it one."
        return {"seconds": None, "output_tokens": None, "time_note": note}
    requests = tokens["rows_to_run"]
    per_request, is_known = _written(options, history.jobs)
    has_cache = any(period.cached_tokens for period in history.periods)
    computed = tokens["unshared_input_tokens"] if has_cache else tokens["input_tokens"]
    workers = max(1, min(history.workers, requests // _ROWS_A_WORKER))
    work = _Work(requests, computed, requests * per_request, tokens["input_tokens"])
    running = _seconds(work, history.periods) if requests else 0
    is_new = requests and all(work.likeness(period.work) < _LEAST_LIKENESS for period in history.periods)
    earlier = sum(period.requests for period in history.periods)
    fleet = f"{workers} worker{'s' * (workers > 1)}"
    note = f"The time is for {fleet} with no other job, going by {earlier:,} earlier requests."
    if is_new or not is_known:
        note += " No job like this one has run, so it is a guess. A trial with sample makes it closer."
    if options.images or options.audio:
        note += " The time for images and sounds is not counted apart."
    if options.reuse:
        note += " It is less by the rows that are reused."
    seconds = running / workers + _SECONDS_A_JOB + _SECONDS_A_ROW * rows
    return {"seconds": round(seconds, 1), "output_tokens": round(requests * per_request), "time_note": note}


def _seconds(work: _Work, periods: Sequence[BusyPeriod]) -> float:
    weights = [period.seconds * work.likeness(period.work) for period in periods]

    def fit(costs: tuple[float, ...]) -> tuple[float, float]:
        """How badly these costs fit, and the time that they predict."""
        paces = [math.log(period.seconds / period.work.cost(*costs)) for period in periods]
        pace = _median(paces, weights)
        misfit = fmean([abs(each - pace) for each in paces], weights)
        from_prior = sum(abs(math.log(cost / prior)) for cost, (prior, *_) in zip(costs, _COSTS, strict=True))
        return misfit + _PRIOR_WEIGHT * from_prior, math.exp(pace) * work.cost(*costs)

    _, seconds = min(map(fit, product(*_COSTS)))
    return seconds


def _median(values: list[float], weights: list[float]) -> float:
    """The weighted median. A mean would be skewed by one period in which a server was down."""
    ordered = sorted(zip(values, weights, strict=True))
    totals = list(accumulate(weight for _, weight in ordered))
    median, _ = ordered[bisect_left(totals, totals[-1] / 2)]
    return median


def _written(options: JobOptions, jobs: Sequence[Job]) -> tuple[float, bool]:
    """The tokens that a request will write, and whether that is more than a guess."""
    if not options.endpoint.cap_fields:
        return 0, True
    cap = options.endpoint.token_cap(options.params)
    if cap == 1 or (cap and options.params.get("ignore_eos")):
        return cap * options.samples, True
    ran = [(job.kind.spec, job) for job in jobs if isinstance(job.kind, TableKind) and _requests(job) > 0]
    alike = [(earlier, job) for earlier, job in ran if _answer_form(earlier) == _answer_form(options)]
    same = [job for earlier, job in alike if (earlier.prompt, earlier.system) == (options.prompt, options.system)]
    closest = same or [job for _, job in alike]
    if closest:
        return sum(job.tally.output_tokens for job in closest) / sum(map(_requests, closest)), True
    if options.choices:
        scores_all = options.scored == confidence.EVERY_LABEL
        scoring = len(options.choices) / 2 if scores_all else _LABEL_TOKENS * bool(options.scored)
        return _LABEL_TOKENS * options.samples + scoring, False
    return min(cap or _USUAL_TOKENS, _USUAL_TOKENS) * options.samples, False


def _answer_form(options: JobOptions) -> tuple[object, ...]:
    """The options that decide an answer's length, beside the prompt."""
    limits = options.endpoint.token_cap(options.params), options.samples, options.params.get("ignore_eos")
    return options.task, options.choices, options.schema, options.scored, options.instruct, *limits


def _requests(job: Job) -> int:
    cascade = job.report.cascade
    by_proxy = cascade.proxy_rows if cascade and cascade.job_id == job.id else 0
    return job.tally.completed - job.provenance.kept_rows - job.folded - by_proxy
