import re
import sys
import time
from types import SimpleNamespace

from headrace.client import Counts
from headrace.client.progress import is_watched, job_progress, upload_progress
from tests.client.made_up import job


def test_the_bar_shows_counts_and_the_reason_for_waiting_as_text(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with job_progress(None, "submitting") as show:
        show(job(status="in_progress", request_counts=Counts(2000, 0, 0), waiting_reason="No '{bar}\x1b[2J'\nyet."))
        show(job(status="in_progress", request_counts=Counts(2000, 997, 3), rows_per_second=50, eta_seconds=20))
    drawn = capsys.readouterr().err
    assert r"running 0/2,000 rows, No '{bar}\x1b[2J' yet." in drawn
    assert "running  50%|" in drawn and "| 1,000/2,000 rows, 3 failed, 50.0 rows/s, ETA 0:00:20" in drawn
    with job_progress(False, "submitting") as show:
        show(job(status="validating"))
    assert capsys.readouterr().err == ""


def test_an_upload_counts_its_bytes(capsys):
    with upload_progress(True, 4_000_000) as advance:
        time.sleep(0.11)  # tqdm draws ten times a second.
        advance(1_000_000)
    assert re.search(r"uploading  25%\|.*\| 1.00MB/4.00MB, [\d.]+.B/s", capsys.readouterr().err)


def test_a_notebook_is_watched_and_a_pipe_is_not(monkeypatch):
    assert not is_watched()
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1)))
    assert is_watched()
