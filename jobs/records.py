"""What a job stores: tasks in its plan, outcomes in segments, and results in input order.

A record is stored as a list of its fields. A new last field with a default needs no new version: old readers skip it.
"""

from typing import NamedTuple, Self

import msgspec

from headrace.base import versions
from headrace.base.errors import HeadraceError
from headrace.formats import jsontext
from headrace.formats.frames import Frames

NO_REPLY = 0


class Reply(msgspec.Struct, array_like=True, gc=False):
    """An HTTP status and its JSON body. With NO_REPLY, the body is `{"code", "message"}`.

    `prompt_cut` says that the prompt reached the request's `truncate_prompt_tokens`.
    `media_versions` has the ETag of each s3:// object that the request named. Earlier releases left it out.
    """

    status: int
    body: bytes
    cause: str | None = None
    prompt_cut: bool = False
    media_versions: tuple[str, ...] = ()

    @classmethod
    def refusal(cls, status: int, message: str, cause: str, param: str | None = None) -> "Reply":
        kind = "invalid_request_error" if status < 500 else "server_error"
        error = {"message": message, "type": kind, "param": param, "code": cause}
        return cls(status, jsontext.dump({"error": error}), cause)

    @classmethod
    def of_error(cls, error: HeadraceError) -> "Reply":
        return cls.refusal(error.status, error.message, error.code or "error", error.param)

    @classmethod
    def missing(cls, cause: str, message: str) -> "Reply":
        return cls(NO_REPLY, jsontext.dump({"code": cause, "message": message}), cause)

    @property
    def ok(self) -> bool:
        return self.status == 200

    @property
    def message(self) -> str:
        """A failed reply's message."""
        body = jsontext.parse(self.body)
        return str(body.get("error", body)["message"])

    @property
    def error(self) -> str:
        """A failed reply, as a table shows it."""
        return f"{self.cause}: {self.message}"


class Task(msgspec.Struct, array_like=True, gc=False, omit_defaults=True):
    """One request, and every input row that it answers. Ids are JSON text.

    A known answer has no `body` to run. Its request is in `answered`, which earlier releases left out.
    """

    rows: list[int]
    ids: list[bytes]
    body: bytes
    answered: bytes = b""

    @property
    def request(self) -> bytes:
        return self.body or self.answered


class Origin(NamedTuple):
    """The earlier job that an answer was taken from."""

    job_id: str
    model: str | None
    revision: str | None


class Outcome(msgspec.Struct, array_like=True, gc=False, omit_defaults=True):
    """The reply to the task at `index` in its shard.

    `rows` and `ids` repeat the task's, so that assembly need not read the plan. The first release left them out.
    An answer from another job stores its `fingerprint`, which depends on that job's model and cannot be recomputed.
    """

    index: int
    reply: Reply
    origin: Origin | None = None
    rows: list[int] | None = None
    ids: list[bytes] | None = None
    fingerprint: bytes = b""

    @classmethod
    def of(cls, index: int, task: Task, reply: Reply, origin: Origin | None = None, fingerprint: bytes = b"") -> Self:
        return cls(index, reply, origin, task.rows, task.ids, fingerprint)


class Result(msgspec.Struct, array_like=True, gc=False, omit_defaults=True):
    """The outcome of one input row. `request` and `fingerprint` are kept only while another job is planned."""

    row: int
    id: bytes
    reply: Reply
    request: bytes = b""
    origin: Origin | None = None
    fingerprint: bytes = b""

    def size(self) -> int:
        return len(self.id) + len(self.reply.body) + len(self.request)


PLAN = Frames(Task, versions.PLAN)
SEGMENT = Frames(Outcome, versions.SEGMENT)
OUTCOMES = Frames(Result, versions.OUTCOMES)
