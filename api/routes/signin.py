"""The status page, and signing in to it."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel

from headrace.api import page
from headrace.api.http.access import COOKIE, ServicesDep, identify, require_page
from headrace.base.errors import NotFound, Unauthorized
from headrace.storage.postgres import keys
from headrace.storage.postgres.keys import Caller

router = APIRouter(include_in_schema=False)

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FOLDER = Path(page.__file__).parent
_ASSETS = {file.relative_to(_FOLDER).as_posix(): file for ending in _TYPES for file in _FOLDER.rglob(f"*.{ending}")}


class Credentials(BaseModel):
    """An API key, or the token of a link that signs in once."""

    key: str = ""
    token: str = ""


@router.get("/")
def get_page() -> Response:
    return get_asset("index.html")


@router.get("/page/{name:path}")
def get_asset(name: str) -> Response:
    if name not in _ASSETS:
        raise NotFound("The page has no such file.")
    return Response(_ASSETS[name].read_bytes(), media_type=_TYPES[name.rpartition(".")[2]])


@router.get("/session")
def get_session(caller: Annotated[Caller | None, Depends(identify)]) -> dict[str, str | None]:
    return {"owner": caller.owner if caller else None}


@router.post("/session", dependencies=[Depends(require_page)])
def sign_in(body: Credentials, request: Request, response: Response, services: ServicesDep) -> dict[str, str]:
    digest = keys.close_session(services.db, body.token) if body.token else keys.digest(body.key.strip())
    caller = digest and keys.caller_of(services.db, services.settings, digest)
    if not (digest and caller):
        raise Unauthorized("This link has been used. Sign in with a key." if body.token else "That key is not valid.")
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    # The browser is about to lose its cookie, and could then never end that session.
    keys.close_session(services.db, request.cookies.get(COOKIE, ""))
    token = keys.open_session(services.db, digest)
    response.set_cookie(COOKIE, token, keys.SESSION_SECONDS, httponly=True, samesite="strict", secure=secure)
    return {"owner": caller.owner}


@router.delete("/session", dependencies=[Depends(require_page)])
def sign_out(request: Request, response: Response, services: ServicesDep) -> dict[str, str]:
    keys.close_session(services.db, request.cookies.get(COOKIE, ""))
    response.delete_cookie(COOKIE)
    return {}
