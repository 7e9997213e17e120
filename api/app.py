"""The application, and serving it."""

from importlib.metadata import version

import uvicorn
from fastapi import FastAPI

from headrace.api.http import failures
from headrace.api.http.access import RateLimiter
from headrace.api.http.middleware import BodyLimits
from headrace.api.routes import (
    batches,
    comparisons,
    files,
    jobs,
    message_batches,
    operations,
    results,
    reviews,
    rows,
    signin,
    usage,
    webhooks,
)
from headrace.api.wire import openai as wire
from headrace.storage.services import Services


def create_app(services: Services) -> FastAPI:
    app = FastAPI(
        title="Headrace",
        version=version("headrace"),
        # FastAPI's documentation pages load scripts from other sites.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": wire.ErrorEnvelope}},
    )
    app.state.services = services
    app.state.limiter = RateLimiter()
    for module in (files, batches, message_batches, jobs, results, rows, reviews, comparisons, usage, webhooks):
        app.include_router(module.router, prefix="/v1")
    app.include_router(operations.router)
    app.include_router(signin.router)
    failures.install(app)
    settings = services.settings
    app.add_middleware(BodyLimits, max_body_bytes=settings.max_body_bytes, stall_seconds=settings.upload_stall_seconds)
    return app


def serve(services: Services, host: str, port: int) -> None:
    uvicorn.run(
        create_app(services),
        host=host,
        port=port,
        log_config=None,
        access_log=False,
        # Clients drop an idle connection sooner than this, so they never write to a closed one.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
    )
