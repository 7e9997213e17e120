"""A small typed client for a Headrace service. This package is public."""

from headrace.client.client import Client
from headrace.client.errors import ApiError, BadRequest, HeadraceError, JobFailed, Misconfigured, Unavailable
from headrace.client.job import Counts, Job, JobError
from headrace.client.outcome import JobWarning

__all__ = [
    "ApiError",
    "BadRequest",
    "Client",
    "Counts",
    "HeadraceError",
    "Job",
    "JobError",
    "JobFailed",
    "JobWarning",
    "Misconfigured",
    "Unavailable",
]
