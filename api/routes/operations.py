"""What an operator watches: workers, readiness and metrics."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import BaseModel

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.wire import openai as wire
from headrace.storage import health
from headrace.storage.postgres import fleet, replicas, restarts, stored
from headrace.storage.postgres.worker_rows import ShortcutState, WorkerState
from headrace.storage.services import Services

router = APIRouter(tags=["operations"])

_COUNTERS = {
    "completed": ("rows_completed", "Rows answered."),
    "failed": ("rows_failed", "Rows that ended in an error."),
    "input_tokens": ("prompt_tokens", "Prompt tokens, cached or computed."),
    "cached_tokens": ("cached_prompt_tokens", "Prompt tokens that the prefix cache held."),
    "output_tokens": ("output_tokens", "Tokens written."),
    "engine_restarts": ("engine_restarts", "Engines restarted after they died or hung."),
    "expired_leases": ("expired_leases", "Shards taken back from silent workers."),
}
_GAUGES = {
    "backlog_rows": "Planned rows with no outcome yet.",
    "backlog_shards": "Shards that are waiting or running.",
    "workers_ready": "Workers with the model loaded.",
    "workers_loading": "Workers that are loading the model.",
    "workers_standby": "Workers that serve the model, and have another loaded.",
    "cache_share": "The share of all prompt tokens that the prefix cache held.",
}


class Shortcut(BaseModel):
    state: ShortcutState
    reason: str | None


class WorkersModel(BaseModel):
    """`standby` means that another of the worker's models has the turn.

    `profile` has what was picked for the model when it was last loaded, each as a phrase under its subject.
    """

    state: replicas.ReplicaState
    error: str | None
    profile: dict[str, str] = {}


class WorkersJob(BaseModel):
    id: str
    name: str | None


class Worker(BaseModel):
    """`model` is the one that has the turn, and `models` are all that it serves.

    `jobs` are those that it is running and the caller may see, and `other_jobs` counts the rest.
    A worker that was restarted is `replaced_by` the new worker, which counts `restarts` and has the `last_error`.
    """

    id: str
    object: Literal["worker"] = "worker"
    model: str
    host: str | None
    state: WorkerState
    error: str | None
    rows_in_flight: int
    tokens_per_second: float
    seen_at: int | None
    shortcuts: dict[str, Shortcut] = {}
    models: dict[str, WorkersModel] = {}
    replaced_by: str | None = None
    restarts: int = 0
    last_error: str | None = None
    jobs: list[WorkersJob] = []
    other_jobs: int = 0


@router.get("/v1/workers")
def list_workers(caller: CallerDep, services: ServicesDep) -> wire.Page[Worker]:
    """The workers of the last hour. Only an admin sees where they run."""
    workers = fleet.recent(services.db)
    history = restarts.by_worker(workers)
    held = fleet.jobs_by_worker(services.db)
    found = [
        Worker(
            id=row.id,
            model=row.model,
            host=f"{row.host}:{row.pid}" if caller.admin else None,
            state=row.state,
            error=row.error,
            rows_in_flight=row.in_flight if row.state == "ready" else 0,
            tokens_per_second=row.tokens_per_second if row.state == "ready" else 0,
            seen_at=wire.unix(row.seen_at),
            shortcuts=row.shortcuts or {},
            models={
                name: WorkersModel(state=replica.state, error=replica.error, profile=replica.profile)
                for name, replica in replicas.of_worker(row).items()
            },
            jobs=[WorkersJob(id=job.id, name=job.name) for job in held[row.id] if caller.sees(job.owner)],
            other_jobs=sum(not caller.sees(job.owner) for job in held[row.id]),
            **history[row.id]._asdict(),
        )
        for row in workers
    ]
    return wire.Page[Worker].of(found, len(found))


@router.get("/healthz")
def get_health(services: ServicesDep) -> JSONResponse:
    """200 when every dependency answers, else 503. This needs no key, so it gives no detail."""
    faults = health.faults(services)
    states = {name: "down" if fault else "ok" for name, fault in faults.items()}
    return JSONResponse(states, 503 if any(faults.values()) else 200)


class _Figures(Collector):
    def __init__(self, services: Services) -> None:
        self._services = services

    def collect(self) -> Iterator[Metric]:
        figures: dict[tuple[str, str], float] = dict(fleet.figures(self._services.db))
        workers = replicas.by_model(fleet.recent(self._services.db))
        figures |= Counter((model, f"workers_{replica.state}") for model in workers for replica in workers[model])
        # Every configured model is listed, so that an autoscaler sees 0 and not a missing series.
        models = sorted({*self._services.settings.models, *(model for model, _ in figures)})
        for model in models:
            read = figures.get((model, "input_tokens")) or 1
            figures[model, "cache_share"] = figures.get((model, "cached_tokens"), 0) / read
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {
            key: CounterMetricFamily(f"headrace_{name}", text, labels=["model"])
            for key, (name, text) in _COUNTERS.items()
        }
        families |= {key: GaugeMetricFamily(f"headrace_{key}", text, labels=["model"]) for key, text in _GAUGES.items()}
        for key, family in families.items():
            for model in models:
                family.add_metric([model], figures.get((model, key), 0))
            yield family
        total = sum(owner.bytes for owner in stored.by_owner(self._services.db))
        yield GaugeMetricFamily("headrace_stored_bytes", "Every owner's files and jobs.", total)


@router.get("/metrics", response_class=Response)
def get_metrics(services: ServicesDep) -> Response:
    """Totals by model, from Postgres, so every copy of the api reports the same."""
    return Response(generate_latest(_Figures(services)), media_type=CONTENT_TYPE_LATEST)
