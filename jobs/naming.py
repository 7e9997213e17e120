"""What a job's download is called."""

import re

from headrace.jobs.job import Job

_ENDINGS = re.compile(r"(\.(csv|tsv|txt|jsonl?|ndjson|parquet|arrow|feather|xls[xm]|zip|gz|zst))+$", re.IGNORECASE)
_DATASET = re.compile(r"hf://datasets/[^/]+/([^/@]+)")
# These characters are illegal in a file name on some system, or could disguise the extension.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*\u200e\u200f\u202a-\u202e\u2066-\u2069]+')
_MOST_BYTES = 180


def download_name(job: Job, ending: str) -> str:
    """A name made from the input's, and never equal to it: `tickets.xlsx` gives `tickets-results.xlsx`."""
    given = job.name or ""
    dataset = _DATASET.match(given)
    file_name = re.split(r"[/\\]", given.rstrip("/"))[-1]
    stem = dataset[1] if dataset else _ENDINGS.sub("", file_name[-1000:])
    stem = _UNSAFE.sub("_", stem).encode("utf-8", "replace")[:_MOST_BYTES].decode("utf-8", "ignore").strip(". ")
    return f"{stem or job.id}-{ending}"
