"""A job's progress, as a bar in a terminal or a notebook."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from headrace.client.job import Job

_PHASES = {"validating": "planning", "in_progress": "running", "finalizing": "assembling"}
_BAR = "{desc} {percentage:3.0f}%|{bar}| {n:,}/{total:,} rows{postfix}"
# A terminal cuts the line at its width, so a reason for waiting takes the bar's place.
_WAITING = "{desc} {n:,}/{total:,}{postfix}"
_UNCOUNTED = "{desc}{postfix}"


def is_watched() -> bool:
    """Whether this is a terminal or a notebook."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return True
    return sys.stderr is not None and sys.stderr.isatty()


def printable(text: str) -> str:
    """Users' text on one line, with nothing in it that a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in " ".join(text.split()))


@contextmanager
def job_progress(wanted: bool | None, first_phase: str) -> Iterator[Callable[[Job], None]]:
    """With None, there is a bar only where someone watches."""
    if wanted is None:
        wanted = is_watched()
    if not wanted:
        yield lambda _: None
        return
    with warnings.catch_warnings():
        # A notebook without ipywidgets gets the bar as text, which needs no warning.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm

    # A notebook's widget is drawn another way if it begins with no total.
    with tqdm(desc=first_phase, total=1, bar_format=_UNCOUNTED, dynamic_ncols=True) as bar:
        yield lambda job: _draw(bar, job)


def _draw(bar: Any, job: Job) -> None:
    counts = job.request_counts
    if not counts.total:
        bar.bar_format = _UNCOUNTED
    elif job.waiting_reason:
        bar.bar_format = _WAITING
    else:
        bar.bar_format = _BAR
    bar.total = counts.total or 1
    bar.n = job.rows_done
    if widget := getattr(bar, "container", None):
        _, meter, _ = widget.children
        meter.max = bar.total  # tqdm sets it only at the start.
    bar.set_description_str(_PHASES.get(job.status, job.status), refresh=False)
    bar.set_postfix_str(printable(job.waiting_reason or _figures(job, bar.format_interval)))


def _figures(job: Job, as_duration: Callable[[float], str]) -> str:
    figures = []
    if job.rows_failed:
        figures.append(f"{job.rows_failed:,} failed")
    if job.rows_per_second:
        figures.append(f"{job.rows_per_second:,.1f} rows/s")
    if job.eta_seconds is not None:
        figures.append(f"ETA {as_duration(job.eta_seconds)}")
    return ", ".join(figures)
