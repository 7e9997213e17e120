"""The earlier answers of the rows that a retry runs again. They stand if the retry stops before those rows have run.

They are stored at the end of the retry's plan, so they outlast the earlier job.
"""

from pathlib import Path

from headrace.base import versions
from headrace.formats.frames import Frames, grouped
from headrace.jobs.folder import Writer
from headrace.jobs.planning.known import KnownAnswer, answer_sorter

FALLBACKS = Frames(KnownAnswer, versions.OUTCOMES)


class Fallbacks:
    """Waits on the scratch disk until the rest of the plan is written."""

    def __init__(self, scratch: Path | None) -> None:
        self._answers = answer_sorter(scratch)

    def add(self, answer: KnownAnswer) -> None:
        self._answers.add(answer)

    def append_to(self, plan: Writer) -> int | None:
        """Returns where they start, or None if there are none."""
        start = plan.size
        for answers in grouped(self._answers, KnownAnswer.size):
            plan.write(FALLBACKS.pack(answers))
        return start if plan.size > start else None
