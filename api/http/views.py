"""The dependency that gives a route its JobViews."""

from typing import Annotated

from fastapi import Depends, Request

from headrace.api.http.access import ServicesDep
from headrace.api.services.job_view import JobViews


async def _views(request: Request, services: ServicesDep) -> JobViews:
    return JobViews(services, request.url.hostname)


ViewsDep = Annotated[JobViews, Depends(_views)]
