"""Which of the rows that planning refused a retry may mend. A retry has the same input rows as the job before it."""

from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from headrace.jobs.options import JobOptions

_RESUBMIT = "and submit the job again, with reuse."
# The causes that lie in what no retry can change, and what to do instead.
_LASTING = {
    "upstream_failed": "failed in the job before. Retry that job, and then run this one on its results, with reuse.",
    "unreadable_file": f"are of files that cannot be read. Mend the files, {_RESUBMIT}",
    "bad_media": f"hold no image or sound that can be read. Mend them, {_RESUBMIT}",
    "invalid_messages": f"hold no list of messages. Mend them, {_RESUBMIT}",
}
# The options that decide how a row's cells become text, and those that decide how much of it fits the context.
_TEXT = attrgetter("prompt", "system", "query", "truncate")
_ROOM = attrgetter("model", "params", "instruct", "thinks")


def may_mend(cause: str, earlier: JobOptions, retry: JobOptions) -> bool:
    if cause in _LASTING:
        return False
    has_other_room = cause == "context_length_exceeded" and _ROOM(retry) != _ROOM(earlier)
    return has_other_room or _TEXT(retry) != _TEXT(earlier)


def warnings_of(unmended: Counter[str]) -> Iterator[str]:
    """`unmended` counts, by cause, the rows that the retry will refuse again."""
    for cause, rows in unmended.most_common():
        usual = f"make no request ({cause}). Change the prompt or truncate, or mend the rows {_RESUBMIT}"
        yield f"Some rows ({rows:,}) cannot run, since they {_LASTING.get(cause, usual)}"
