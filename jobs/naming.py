"""What a job's download is called."""

import re

from headrace.jobs.job import Job

_ENDINGS = re.compile(r"(\.(csv|tsv|txt|jsonl?|ndjson|parquet|arrow|feather|xls[xm]|zip|gz|zst))+$", re.IGNORECASE)
_DATASET = re.compile(r"hf://datasets/[^/]+/([^/@]+)")
# Some system refuses these in a name, or they could disguise its ending.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*\u200e\u200f\u202a-\u202e\u2066-\u2069]+')
_MOST_BYTES = 180


def download_name(job: Job, ending: str) -> str:
    """After the input, and never the same as it: `tickets.xlsx` gives `tickets-results.xlsx`."""
    given = job.name or ""
    dataset = _DATASET.match(given)
    stem = dataset[1] if dataset else _ENDINGS.sub("", re.split(r"[/\\]", given.rstrip("/"))[-1][-1000:])
    stem = _UNSAFE.sub("_", stem).encode("utf-8", "replace")[:_MOST_BYTES].decode("utf-8", "ignore").strip(". ")
    return f"{stem or job.id}-{ending}"
