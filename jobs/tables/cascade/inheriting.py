"""What a retry has of its job's cascade."""

from operator import attrgetter

from msgspec.structs import replace

from headrace.jobs.job import Job
from headrace.jobs.options import JobOptions
from headrace.jobs.quality.cascade.report import CascadeReport

# The options that a retry may change, and that a label depends on.
_WHAT_IS_ASKED = attrgetter("model", "prompt", "system", "instruct", "thinks", "row_params", "truncate")


def inherited_cascade(options: JobOptions, parent: Job, earlier: JobOptions) -> CascadeReport | None:
    """A retry with the same agreement goes on under its job's audit, if the job got that far."""
    cascade = parent.report.cascade
    if not (cascade and cascade.is_decided and options.agreement == earlier.agreement):
        return None
    return replace(cascade, seconds_saved=None)


def mixes_requests(options: JobOptions, parent: Job, earlier: JobOptions) -> bool:
    """Whether a retry's answers may be from more than one model or prompt."""
    cascade = parent.report.cascade
    # Only a cascade notes this, so any other retry may have changed its prompt.
    was_mixed = cascade.is_mixed if cascade else parent.parent_id is not None
    return bool(parent.tally.completed) and (was_mixed or _WHAT_IS_ASKED(options) != _WHAT_IS_ASKED(earlier))
