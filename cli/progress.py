"""A command's progress, on stderr: the client's bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from tqdm import tqdm

from headrace.cli.display import tell
from headrace.client import Job, progress

_PLAIN_LINE_SECONDS = 10


def job_progress(quiet_codes: Sequence[str] = ()) -> AbstractContextManager[Callable[[Job], None]]:
    """A job that waits with one of `quiet_codes` gets no plain line."""
    if sys.stderr.isatty():
        return progress.job_progress(True, "waiting")
    return nullcontext(_plain_lines(quiet_codes))


def tell_above_bar(text: str) -> None:
    with tqdm.external_write_mode(sys.stderr):
        tell(text)


def _plain_lines(quiet_codes: Sequence[str]) -> Callable[[Job], None]:
    told_state, told_text, told_at = None, "", 0.0

    def update(job: Job) -> None:
        nonlocal told_state, told_text, told_at
        state = (progress.phase_of(job), job.waiting_code)
        text = f"{progress.phase_of(job)} {progress.progress_of(job)}".rstrip()
        is_due = text != told_text and time.monotonic() - told_at > _PLAIN_LINE_SECONDS
        if not job.ended and job.waiting_code not in quiet_codes and (state != told_state or is_due):
            told_state, told_text, told_at = state, text, time.monotonic()
            tell(text)

    return update
