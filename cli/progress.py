"""Progress, on stderr."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TransferSpeedColumn

from headrace.cli.display import printable, progress_of, tell
from headrace.client import Job

_PLAIN_LINE_SECONDS = 10
_PHASES = {"validating": "planning", "in_progress": "running", "finalizing": "assembling"}


@contextmanager
def upload_progress(size: int) -> Iterator[Callable[[int], None]]:
    columns = (TextColumn("uploading"), BarColumn(), DownloadColumn(), TransferSpeedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("", total=size)
        yield lambda sent: bar.advance(task, sent)


@contextmanager
def job_progress(untold: Sequence[str] = ()) -> Iterator[Callable[[Job], None]]:
    """A bar on a terminal, and elsewhere a plain line now and then, except for the waiting codes in `untold`."""
    if not sys.stderr.isatty():
        yield _plain_lines(untold)
        return
    columns = (TextColumn("{task.description}"), BarColumn(24), TextColumn("{task.fields[note]}", markup=False))
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as bar:
        task = bar.add_task("", total=None, note="")

        def update(job: Job) -> None:
            total = job.request_counts.total or None
            phase, note = _PHASES.get(job.status, job.status), printable(progress_of(job))
            bar.update(task, description=phase, total=total, completed=job.rows_done, note=note)

        yield update


def _plain_lines(untold: Sequence[str]) -> Callable[[Job], None]:
    told_state, told_text, told_at = None, "", 0.0

    def update(job: Job) -> None:
        nonlocal told_state, told_text, told_at
        state = (job.status, job.waiting_code)
        text = f"{_PHASES.get(job.status, job.status)} {progress_of(job)}".rstrip()
        due = text != told_text and time.monotonic() - told_at > _PLAIN_LINE_SECONDS
        if not job.ended and job.waiting_code not in untold and (state != told_state or due):
            told_state, told_text, told_at = state, text, time.monotonic()
            tell(text)

    return update
