"""A job's review: verdicts on a random sample of its rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headrace.client.connection import Connection

# Each row may be in another part of the job, so a small page comes sooner.
_PAGE_ROWS = 20


class Review:
    """`id` is what a job takes as `gold`, or as the input of its examples."""

    def __init__(self, client: Connection, job_id: str, path: str) -> None:
        self.id = f"{job_id}/review"
        self._client = client
        self._path = path

    def summary(self) -> dict[str, Any]:
        """How many rows are judged, their accuracy with its interval, and the `next` place to judge."""
        return dict(self._client.request("GET", self._path))

    def rows(self, after: int = 0) -> Iterator[dict[str, Any]]:
        """The rows after that place in the random order, each with its `place` and its `verdict`."""
        while True:
            page = self._client.request("GET", f"{self._path}/rows", params={"after": after, "limit": _PAGE_ROWS})
            yield from page["data"]
            if not page["has_more"]:
                return
            after = page["data"][-1]["place"]

    def judge(self, place: int, *, correct: bool | None = None, answer: str | None = None) -> dict[str, Any]:
        """Say whether the row is correct, or else give its right answer. Returns the summary, with the `verdict`."""
        # A comparison of a frame's cells gives NumPy's boolean, which is not JSON.
        verdict = {"correct": None if correct is None else bool(correct), "answer": answer}
        return dict(self._client.request("PUT", f"{self._path}/rows/{place}", verdict))

    def take_back(self, place: int) -> dict[str, Any]:
        return dict(self._client.request("DELETE", f"{self._path}/rows/{place}"))

    def download(self, path: str | Path, format: str | None = None) -> None:
        """Save the judged rows, by default in the format of the job's results."""
        self._client._save(f"{self._path}/results", Path(path), {"format": format} if format else {})
