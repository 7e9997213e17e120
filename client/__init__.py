"""A small typed client for a Headrace service. This package is public."""

from headrace.base.errors import HeadraceError, Misconfigured, Unavailable
from headrace.client.client import Client
from headrace.client.connection import ApiError
from headrace.client.job import Counts, Job, JobError
from headrace.client.outcome import JobFailed, JobWarning

__all__ = [
    "ApiError",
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
