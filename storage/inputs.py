"""A job's input: an uploaded file, objects in a user's own bucket, or a dataset on the hub."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from headrace.base.errors import BadInput, BadRequest, Forbidden
from headrace.base.settings import Settings
from headrace.formats.source import MAX_FILES, Source, unread_step
from headrace.formats.tables.options import ReadOptions
from headrace.storage.postgres import catalog, files
from headrace.storage.postgres.database import Database
from headrace.storage.postgres.keys import Caller
from headrace.storage.postgres.tables import jobs
from headrace.storage.s3.objects import ObjectStore
from headrace.storage.s3.streams import Piece, Ranges, open_pieces

HUB = "hf://"
# Hidden files and folders are kept only to be listed as skipped.
_MOST_HIDDEN = 100


class InputFile(NamedTuple):
    """One file of a job's input. `bucket` is None for an upload, and for a dataset is its address and commit."""

    name: str
    bucket: str | None
    pieces: list[Piece]
    about: dict[str, str] = {}


def of_file(file: files.File | files.NewFile) -> list[InputFile]:
    return [InputFile(file.filename.rpartition("/")[2], None, file.pieces)]


def of_job(db: Database, job_id: str) -> list[InputFile]:
    return db.fetch_one(list[InputFile] | None, sa.select(jobs.c.inputs).filter_by(id=job_id)) or []


def sources(store: ObjectStore | None, inputs: Sequence[InputFile]) -> list[Source]:
    """A dataset needs no `store`."""
    found = []
    for name, bucket, pieces, about in inputs:
        size = sum(piece.size for piece in pieces)
        address = f"s3://{bucket}/{pieces[0].key}" if bucket and pieces and not bucket.startswith(HUB) else None
        found.append(Source(name, size, partial(open_pieces, _source_of(store, bucket), pieces), about, address))
    return found


def _source_of(store: ObjectStore | None, bucket: str | None) -> Ranges:
    if bucket and bucket.startswith(HUB):
        from headrace.storage.hub.calls import Commit

        return Commit.of_uri(bucket)
    assert store
    return store.of_user(bucket) if bucket else store


def split_uri(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return bucket, key


def as_folder(key: str) -> str:
    return f"{key.removesuffix('/')}/" if key else ""


def _is_plain(uri: str, key: str) -> bool:
    steps = key.removesuffix("/").split("/") if key else []
    # Some stores and proxies resolve such steps, which would lead out of the prefix.
    odd = any(step in ("", ".", "..") for step in steps) or "\\" in key or not uri.isprintable()
    return not odd and len(uri.encode()) <= 900


def _check_prefix(settings: Settings, caller: Caller, uri: str, param: str, *, is_private: bool = False) -> None:
    owners = [owner for name, owner in settings.owners.items() if caller.sees(name)]
    setting = "hf_prefixes" if uri.startswith(HUB) else "s3_prefixes"
    prefixes = [prefix for holder in (settings, *owners) for prefix in getattr(holder, setting)]
    if is_private or not any(as_folder(uri).startswith(as_folder(prefix)) for prefix in prefixes if prefix):
        listed = ", ".join(prefixes) or f"none; the operator lists them in {setting}"
        raise Forbidden(f"{uri} is not under a prefix that you may use ({listed}).", param=param)


def allowed(settings: Settings, caller: Caller, uri: str, param: str) -> tuple[str, str]:
    bucket, key = split_uri(uri)
    if not uri.startswith("s3://") or not bucket or not _is_plain(uri, key):
        also = " or hf://datasets/OWNER/NAME" if param == "input" else ""
        raise BadRequest(f"{uri!r:.200} is not an address like s3://bucket/prefix/{also}.", param=param)
    private = bucket == settings.s3_bucket and (not key or as_folder(key).startswith((files.FOLDER, catalog.FOLDER)))
    _check_prefix(settings, caller, uri, param, is_private=private)
    return bucket, key


def of_uri(store: ObjectStore, settings: Settings, caller: Caller, uri: str) -> list[InputFile]:
    """The object at `uri`, or those under it, with their ETags pinned."""
    bucket, key = allowed(settings, caller, uri, "input")
    theirs, folder = store.of_user(bucket), as_folder(key)
    first = next(theirs.under(key), None)
    if first and first.key == key and first.size and key != folder:
        return [InputFile(key.rpartition("/")[2], bucket, [Piece(first.key, first.size, first.etag)])]
    found: list[InputFile] = []
    hidden: dict[str, InputFile] = {}
    for item in theirs.under(folder):
        name = item.key.removeprefix(folder)
        if step := unread_step(name):
            if len(hidden) < _MOST_HIDDEN:
                hidden[step] = InputFile(step, bucket, [])
        elif not item.key.endswith("/"):
            found.append(InputFile(name, bucket, [Piece(item.key, item.size, item.etag)]))
            if len(found) > MAX_FILES:
                raise BadRequest(f"{uri} has more than {MAX_FILES:,} objects, the limit.", param="input")
    if not any(stored.pieces[0].size for stored in found):
        raise BadRequest(f"There is no file at or under {uri}.", param="input")
    return [*found, *hidden.values()]


def check_dataset(settings: Settings, caller: Caller, uri: str) -> None:
    from headrace.storage.hub.listing import parse

    address = parse(uri)
    if not _is_plain(uri, address.path_in_repo) or address.revision in (".", ".."):
        raise BadRequest(f"{uri!r:.200} is not an address like hf://datasets/OWNER/NAME/path.", param="input")
    # A prefix allows every revision.
    _check_prefix(settings, caller, f"{HUB}datasets/{address.id}/{address.path_in_repo}", "input")


def of_dataset(uri: str, options: ReadOptions) -> list[InputFile]:
    """A dataset's files, pinned to the commit that `uri` means now. Skipped files come last, with no pieces."""
    from headrace.storage.hub.listing import listing, parse

    commit, sizes, chosen = listing(parse(uri), options)
    found = [InputFile(path, commit.uri, [Piece(path, sizes[path])], about) for path, about in chosen.items()]
    return [*found, *(InputFile(path, commit.uri, []) for path in sizes if path not in chosen)]


def check_output(store: ObjectStore, settings: Settings, caller: Caller, uri: str) -> None:
    bucket, key = allowed(settings, caller, uri, "output.uri")
    theirs, folder = store.of_user(bucket), as_folder(key)
    if any(item.size for item in theirs.under(folder)):
        message = f"{uri} is not empty, and its files would be read as part of this result. Choose a new prefix."
        raise BadRequest(message, param="output.uri")
    try:
        theirs.try_writing(f"{folder}_manifest.json")
    except BadInput as refusal:
        advice = "The service's credentials need the right to write there, and the bucket may need s3_encryption."
        message = f"The results could not be written to {uri}. {refusal.message} {advice}"
        raise BadRequest(message, code=refusal.code, param="output.uri") from None
