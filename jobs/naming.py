"""What a job's download is called."""

import re

from headrace.jobs.job import Job

_ENDINGS = re.compile(r"(\.(csv|tsv|txt|jsonl?|ndjson|parquet|arrow|feather|xls[xm]|zip|gz|zst))+$", re.IGNORECASE)
_DATASET = re.compile(r"hf://datasets/[^/]+/([^/@]+)")
# These characters are illegal in a file name on some system, or could disguise the extension.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*\u200e\u200f\u202a-\u202e\u2066-\u2069]+')
_MOST_BYTES = 180


def download_name(job: Job, ending: str) -> str:
    """A name made from the job's, and never equal to the input's: `tickets.xlsx` gives `tickets-results.xlsx`."""
    safe = _UNSAFE.sub("_", _stem(job.name or ""))
    stem = safe.encode("utf-8", "replace")[:_MOST_BYTES].decode("utf-8", "ignore").strip(". ")
    return f"{stem or job.id}-{ending}"


def _stem(name: str) -> str:
    """Only an address is a path. In any other name, such as `Sales 3/4`, a slash is text."""
    if dataset := _DATASET.match(name):
        return dataset[1]
    if name.startswith("s3://"):
        name = name.rstrip("/").rpartition("/")[2]
    return _ENDINGS.sub("", name[:1024])
