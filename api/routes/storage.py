"""How much is stored."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.storage.postgres import stored

router = APIRouter(tags=["files"])


class OwnersStorage(BaseModel):
    """`bytes` is that of the files and the jobs together, which `max_stored_bytes` limits."""

    owner: str
    bytes: int
    max_stored_bytes: int
    files: int
    file_bytes: int
    jobs: int
    job_bytes: int


class Storage(BaseModel):
    """With no `retention_seconds`, only what asked for an expiry is deleted."""

    object: Literal["list"] = "list"
    data: list[OwnersStorage]
    retention_seconds: int | None


@router.get("/storage")
def get_storage(caller: CallerDep, services: ServicesDep) -> Storage:
    """What you store. An admin gets every owner, the largest first."""
    settings = services.settings
    data = [
        OwnersStorage(
            **each._asdict(), bytes=each.bytes, max_stored_bytes=int(settings.limit(each.owner, "max_stored_bytes"))
        )
        for each in stored.by_owner(services.db, caller.scope) or [stored.Stored(caller.owner)]
    ]
    return Storage(data=data, retention_seconds=settings.retention_seconds)
