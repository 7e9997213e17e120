"""The plan stage: reads a job's input once, and publishes its shards as it goes, or in rounds."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

from headrace.base.errors import Unavailable
from headrace.formats.frames import Sink
from headrace.jobs.errands import Crew
from headrace.jobs.folder import Writer
from headrace.jobs.job import Job
from headrace.jobs.planning.early import InputChanged
from headrace.jobs.planning.fallbacks import Fallbacks
from headrace.jobs.planning.known import EarlierAnswers
from headrace.jobs.planning.planner import Plan, Planner
from headrace.jobs.planning.reuse import EARLIER_ORDER, Fingerprints, Reuse
from headrace.storage import fallbacks
from headrace.storage.collector import Collector
from headrace.storage.folder import JobFolder
from headrace.storage.media import OwnersMedia
from headrace.storage.postgres import catalog, fleet, replicas
from headrace.storage.postgres.keys import OPERATOR
from headrace.storage.postgres.transitions import jobs
from headrace.storage.services import Services
from headrace.storage.tickets import model_queue
from headrace.workers.coordinator.early_shards import EarlyShards


def plan(services: Services, job: Job, crew: Crew | None = None) -> None:
    db = services.db
    reusing = _Reusing(services, job) if job.reuse_id else None
    needs_worker = job.needs_context or (reusing and not reusing.pin)
    if needs_worker and catalog.get(db, OPERATOR, job.id).awaits:
        jobs.postpone(db, job, 0)  # The model's last worker has just gone.
        return
    folder = JobFolder(services, job, crew)
    ready_workers = cache(partial(fleet.ready_count, db))
    reuse = reusing.begin() if reusing else None
    # Reused answers decide which revision may run the other rows, so those must wait for the whole plan.
    outlet = EarlyShards(services, job) if job.kind.starts_early and not reusing else None
    try:
        with folder.write("plan") as shards:
            planner = planner_for(services, job, shards, ready_workers, reuse, outlet)
            planned = _plan_rows(services, job, planner, folder, shards)
    except InputChanged:
        jobs.discard_early(db, job)
        jobs.postpone(db, job, 0, counted=True)
        return
    if reusing and reuse:
        reusing.note(planned, reuse.found)
    if jobs.publish_plan(db, job, planned, shards.key, folder.written_bytes):
        _set_going(services, job, planned, ready_workers)


def plan_round(services: Services, job: Job) -> None:
    db, folder = services.db, JobFolder(services, job)
    part = catalog.parts_of(db, [job.id]).get(job.id)
    ready_workers = cache(partial(fleet.ready_count, db))
    with folder.write("plan") as shards:
        planner = planner_for(services, job, shards, ready_workers)
        planned = job.kind.plan_round(job, planner, folder, part)
    if not jobs.publish_round(db, job, planned, shards.key, folder.written_bytes):
        return
    _set_going(services, job, planned.plan, ready_workers)
    if not planned.plan.has_rounds:
        with suppress(Unavailable):  # The periodic sweep removes what is left.
            services.store.delete_under(catalog.working_folder(job.id))
            if part:
                services.store.delete_under(catalog.folder(part.id))


def planner_for(
    services: Services,
    job: Job,
    sink: Sink,
    ready_workers: Callable[[str], int] = lambda model: 0,
    reuse: Reuse | None = None,
    outlet: EarlyShards | None = None,
) -> Planner:
    scratch, has_labels = services.settings.scratch_dir, job.kind.labels is not None
    return Planner(job.endpoint, sink, scratch, ready_workers, reuse, outlet=outlet, has_labels=has_labels)


def _set_going(services: Services, job: Job, planned: Plan, ready_workers: Callable[[str], int]) -> None:
    jobs.pass_on_finished(services.db, job.id)
    if planned.model:
        services.tickets.offer(model_queue(planned.model), min(len(planned.shards), ready_workers(planned.model)))


def _plan_rows(services: Services, job: Job, planner: Planner, folder: JobFolder, shards: Writer) -> Plan:
    if job.parent_id is None:
        return job.kind.plan(job, planner, folder)
    parent = catalog.get(services.db, OPERATOR, job.parent_id)
    results = Collector(services, parent, requests=True, fingerprints=True).finish(parent).results
    kind, set_aside = job.kind, Fallbacks(services.settings.scratch_dir)
    # A parent that its model refused was never assembled, so it has not restored its own.
    for answer in fallbacks.due(services, parent):
        set_aside.add(answer)
    earlier = EarlierAnswers(
        results,
        parent.origin,
        kind.judge(parent),
        min_confidence=kind.min_confidence,
        dropped_proxy=kind.dropped_proxy(parent),
        add_fallback=set_aside.add,
    )
    planned = kind.plan_retry(job, planner, folder, parent, earlier)
    planned.report.fallbacks_at = set_aside.append_to(shards)
    return planned


class _Reusing:
    """Reuses an earlier job's answers. `pin` is the revision and defaults that the new job would run on."""

    def __init__(self, services: Services, job: Job) -> None:
        self._services = services
        self._job = job
        self._earlier = catalog.get(services.db, OPERATOR, str(job.reuse_id))
        pins = [job.pin] if job.pin else replicas.pins_of(services.db, str(job.model))
        self.pin = self._earlier.pin if self._earlier.pin in pins else next(iter(pins), None)

    def begin(self) -> Reuse | None:
        job, earlier = self._job, self._earlier
        if self.pin is None:
            return None
        results = Collector(self._services, earlier, fingerprints=True, order=EARLIER_ORDER).finish(earlier).results
        fingerprints = Fingerprints(job.endpoint, job.model, self.pin)
        settings = self._services.settings
        version_of = OwnersMedia(self._services.store, settings, job.owner).version
        answers = EarlierAnswers(results, earlier.origin, job.kind.judge(job), keeps_cut_off_text=not job.parent_id)
        return Reuse(job.endpoint, fingerprints, answers, settings.scratch_dir, version_of)

    def note(self, planned: Plan, found: int) -> None:
        if found:
            planned.pin = self.pin
        else:
            planned.report.warnings.append(f"No answer of {self._earlier.id} was reused: {self._why_none(planned)}.")

    def _why_none(self, planned: Plan) -> str:
        if self._earlier.model != self._job.model:
            return f"it ran on the model '{self._earlier.model}'"
        if self._earlier.pin not in (None, self.pin):
            return "it ran on another revision of the model, or with other sampling defaults or reasoning parser"
        if planned.report.prefixes != self._earlier.report.prefixes:
            return "it did not put the same prompts of the model's own ahead of the texts"
        return (
            "it answered none of these requests as asked. Any change to the prompt, choices, schema, params, "
            "confidence, calibrate, images or sounds makes a new one, and media on a host is never taken to be the same"
        )
