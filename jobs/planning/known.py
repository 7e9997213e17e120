"""A row that needs no inference."""

from typing import Self

import msgspec

from headrace.jobs.records import Origin, Reply, Result


class KnownAnswer(msgspec.Struct, array_like=True, gc=False):
    """With no `origin`, this job's own planning refused the row."""

    row: int
    id: bytes
    reply: Reply
    origin: Origin | None = None
    fingerprint: bytes = b""
    request: bytes = b""

    def size(self) -> int:
        return len(self.id) + len(self.reply.body) + len(self.request)

    @classmethod
    def kept(cls, result: Result, origin: Origin) -> Self:
        """An earlier job's result. One that it had kept itself is still credited to the job that answered."""
        return cls(result.row, result.id, result.reply, result.origin or origin, result.fingerprint, result.request)
