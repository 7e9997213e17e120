"""The plan stage: reads a job's input once, and publishes its shards."""

from functools import cache, partial

from headrace.jobs.job import Job
from headrace.jobs.planning.planner import Planner
from headrace.storage import inputs
from headrace.storage.collector import Collector
from headrace.storage.folder import JobFolder
from headrace.storage.postgres import catalog, fleet
from headrace.storage.postgres.keys import OPERATOR
from headrace.storage.postgres.transitions import jobs
from headrace.storage.services import Services
from headrace.storage.tickets import model_queue


def plan(services: Services, job: Job) -> None:
    db, settings = services.db, services.settings
    folder = JobFolder(services, job)
    ready_workers = cache(partial(fleet.ready_count, db))
    check_object = partial(inputs.check_media, settings, job.owner)
    with folder.write("plan") as shards:
        planner = Planner(job.endpoint, shards, settings.scratch_dir, settings.media_hosts, ready_workers, check_object)
        if job.parent_id:
            parent = catalog.get(db, OPERATOR, job.parent_id)
            earlier = Collector(services, parent, requests=not job.kind.keeps_its_input).finish(parent.ending)
            planned = job.kind.plan_retry(job, planner, folder, parent, earlier.results)
        else:
            planned = job.kind.plan(job, planner, folder)
    if jobs.publish_plan(db, job, planned, shards.key, folder.written_bytes):
        jobs.finalize_finished(db, job.id)
        if planned.model:
            wanted = min(len(planned.shards), ready_workers(planned.model))
            services.tickets.offer(model_queue(planned.model), wanted)
