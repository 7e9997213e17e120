"""The client that `Client.local` returns. Nobody operates its service, so it raises where another would wait."""

from collections.abc import Callable
from contextlib import suppress

from headrace.base.errors import Misconfigured
from headrace.client.client import Client
from headrace.client.connection import ApiError
from headrace.client.job import Job
from headrace.client.private import PrivateService


class LocalClient(Client):
    def __init__(self, models: list[str]) -> None:
        self._named_models = set(models)
        self._service = PrivateService(models)
        super().__init__(self._service.url, self._service.api_key, on_outage=self._service.check)
        self._reached = True
        # Its port may differ in the next process, but its folder is the same.
        self._identity = []
        self._calls = self._service.calls

    def close(self) -> None:
        super().close()
        self._service.stop()

    def wait(self, job_id: Job | str, on_progress: Callable[[Job], None] | None = None) -> Job:
        def each_poll(job: Job) -> None:
            if on_progress:
                on_progress(job)
            if not job.ended:
                self._check_can_end(job)

        return super().wait(job_id, each_poll)

    def _check_can_end(self, job: Job) -> None:
        self._service.check()
        # Until it has rows, it may be waiting for the job that it reads.
        awaited = [job] if job.request_counts.total else list(self._chain(job))
        for each in awaited:
            if each.waiting_code == "other_revision":
                advice = f"To start again, call cancel({each.id!r})."
                raise Misconfigured(f"The model '{each.model}' has changed since {each.id} began. {advice}")
            if each.status in ("validating", "in_progress") and (failure := self._service.load_failure(each.model)):
                self._cancel_unanswered([job, each])
                raise Misconfigured(failure, code="load_failed")

    def _cancel_unanswered(self, jobs: list[Job]) -> None:
        """They have nothing to resume, and would keep the data folder."""
        for job in jobs:
            if not job.request_counts.completed:
                with suppress(ApiError):  # It has just ended.
                    self.cancel(job)

    def _only_model(self) -> str:
        # An adapter's base is served too, though nobody asked for it.
        if len(self._named_models) == 1:
            return min(self._named_models)
        return super()._only_model()
