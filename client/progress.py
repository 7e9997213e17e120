"""A job's progress, in words and as a bar in a terminal or a notebook."""

import shutil
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

from headrace.client.job import Job

if TYPE_CHECKING:
    from tqdm import tqdm

_PHASES = {"validating": "planning", "in_progress": "running", "finalizing": "assembling"}
_BAR = "{desc} {percentage:3.0f}%|{bar}| {unit}"
# A terminal cuts the line at its width, so a reason for waiting takes the bar's place.
_WORDS_ONLY = "{desc} {unit}"
_UPLOAD = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}B/{total_fmt}B, {rate_fmt}"


def is_watched() -> bool:
    """Whether this is a terminal or a notebook."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return True
    return sys.stderr is not None and sys.stderr.isatty()


def one_line(text: str) -> str:
    """Users' text on one line, with nothing in it that a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in " ".join(text.split()))


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def _early_phase(job: Job) -> dict[str, Any] | None:
    """A job with a proxy has answered few rows until its last phase, so each earlier one shows its own progress."""
    phase = job.agreement and job.agreement["phase"]
    return phase if phase and phase["name"] != "finishing" else None


def phase_of(job: Job) -> str:
    phase = _early_phase(job)
    return phase["name"] if phase else _PHASES.get(job.status, job.status)


def _done_and_total(job: Job) -> tuple[int, int]:
    phase = _early_phase(job)
    return (phase["rows_done"], phase["rows"]) if phase else (job.rows_done, job.request_counts.total)


def progress_of(job: Job) -> str:
    phase, stalled = _early_phase(job), job.raw.get("stalled_seconds")
    done, total = _done_and_total(job)
    parts = [
        total and f"{done:,}/{total:,} rows{' of this phase' if phase else ''}",
        job.rows_failed and f"{job.rows_failed:,} failed",
        job.rows_flagged and f"{job.rows_flagged:,} flagged",
        job.rows_not_run and f"{job.rows_not_run:,} not run",
        job.rows_per_second and f"{job.rows_per_second:,.1f} rows/s",
        job.eta_seconds is not None and f"ETA {duration(job.eta_seconds)}",
        phase and phase["eta_seconds"] is not None and f"{duration(phase['eta_seconds'])} left of it",
        job.waiting_reason or (stalled and f"no rows for {duration(stalled)}"),
    ]
    return ", ".join(str(part) for part in parts if part)


@contextmanager
def job_progress(wanted: bool | None, first_phase: str) -> Iterator[Callable[[Job], None]]:
    """With None, there is a bar only where someone watches."""
    if wanted is None:
        wanted = is_watched()
    if not wanted:
        yield lambda _: None
        return
    # A notebook's widget is drawn another way if it begins with no total.
    with _new_bar(first_phase, 1, _WORDS_ONLY, leave=True) as bar:
        yield lambda job: _draw(bar, job)


@contextmanager
def upload_progress(wanted: bool, size: int) -> Iterator[Callable[[int], object]]:
    if not wanted:
        yield lambda _: None
        return
    with _new_bar("uploading", size, _UPLOAD, leave=False) as bar:
        bar.unit, bar.unit_scale = "B", True
        yield bar.update


def _new_bar(phase: str, total: int, layout: str, *, leave: bool) -> "tqdm[NoReturn]":
    with warnings.catch_warnings():
        # A notebook without ipywidgets gets the bar as text, which needs no warning.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm

    bar = tqdm(desc=phase, total=total, bar_format=layout, unit="", leave=leave, dynamic_ncols=True)
    if bar.nrows == -1:  # The terminal reports no size, as a container's may, and tqdm would draw nothing.
        bar.dynamic_ncols = False
        bar.ncols, bar.nrows = shutil.get_terminal_size()
    return bar


def _draw(bar: "tqdm[NoReturn]", job: Job) -> None:
    done, total = _done_and_total(job)
    bar.bar_format = _BAR if total and not job.waiting_reason else _WORDS_ONLY
    bar.total, bar.n = total or 1, done
    bar.unit = one_line(progress_of(job))  # tqdm would put a comma before a postfix.
    if widget := vars(bar).get("container"):
        _, meter, _ = widget.children
        meter.max = bar.total  # In a notebook, tqdm sets this only at the start.
    bar.set_description_str(phase_of(job))
