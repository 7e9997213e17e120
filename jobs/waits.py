"""Why a job is making no progress."""

from typing import Literal, NamedTuple

WaitCode = Literal[
    "no_worker",
    "loading",
    "load_failed",
    "other_revision",
    "queued",
    "other_turn",
    "no_coordinator",
    "input_running",
    "model_removed",
    "scratch_full",
    "storage_unavailable",
    "server_busy",
    "server_failing",
    "server_refuses",
    "quota_spent",
]


class Wait(NamedTuple):
    """`reason` is shown to the job's owner, so it holds no secret and nobody else's text."""

    code: WaitCode
    reason: str
