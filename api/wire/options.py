"""The bodies that follow from JobOptions, which is itself the body of `POST /v1/jobs`."""

from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

from pydantic import BaseModel, ConfigDict, create_model

from headrace.base.options import Retry, option
from headrace.jobs.option_info import OptionInfo, retried_as
from headrace.jobs.options import JobOptions


def _changes() -> dict[str, Any]:
    declared = get_type_hints(JobOptions, include_extras=True)
    # Null leaves an option as the job has it, so lifting a budget needs another value.
    budget = option("Token budget", "Default: the job's. 0 is none.", ge=0, lt=2**63)
    declared["max_total_tokens"] = Annotated[int, budget]
    return {name: (declared[name] | None, None) for name in retried_as(Retry.INHERITED, Retry.RESET, Retry.ONLY)}


if TYPE_CHECKING:
    RetryChanges = BaseModel
else:
    RetryChanges = create_model(
        "RetryChanges",
        __doc__="What changes for the rows that run again. `params` is laid over the job's own.",
        __config__=ConfigDict(extra="forbid"),
        **_changes(),
    )


class JobForm(BaseModel):
    """All that a form needs, to make a job or a retry."""

    options: list[OptionInfo]
    # The options that an OpenAI batch takes too, and those that a batch's retry may change.
    batch_options: list[str]
    batch_retry_options: list[str]
    # By endpoint, the names that a request's cap on tokens may have. The first that is set wins.
    cap_fields: dict[str, list[str]]
