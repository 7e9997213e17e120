"""The prompts that an embedder was trained with, such as `query: `, which a table job puts ahead of each text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace.base.errors import Unavailable
from headrace.jobs.options import JobOptions
from headrace.jobs.prompts.template import Template


class EmbedderPrompts(NamedTuple):
    """`others` are the model's prompts for other uses, such as clustering."""

    query: str = ""
    passage: str = ""
    others: tuple[str, ...] = ()


class PromptsUnavailable(Unavailable):
    """The hub does not answer. Vectors made without the model's prompts would be wrong, so the job waits."""


@dataclass(frozen=True)
class Prefixes:
    """`by_role` has the prefix for each of a job's templates. `known` are all of the model's prompts."""

    by_role: Mapping[str, str] = field(default_factory=dict)
    known: tuple[str, ...] = ()
    warning: str | None = None

    @classmethod
    def of(cls, prompts: EmbedderPrompts, options: JobOptions) -> "Prefixes":
        wanted = {"query": prompts.query, "user": prompts.query if options.input_type == "query" else prompts.passage}
        by_role = {role: wanted[role] for role in options.templates() if wanted.get(role)}
        return cls(by_role, tuple(filter(None, (prompts.query, prompts.passage, *prompts.others))))

    def as_before(self, earlier: Mapping[str, str], job_id: str) -> "Prefixes":
        """A retry adds what its job added, since vectors made with two different prompts cannot share a result."""
        warning = self.warning
        if earlier != self.by_role and not warning:
            warning = (
                f"The model's own prompts differ from those that {job_id} added, and this retry keeps that job's, so "
                "that all rows are alike. To use the model's prompts, submit the job again."
            )
        return Prefixes(earlier, (*self.known, *earlier.values()), warning)

    @property
    def openings(self) -> tuple[str, ...]:
        """Each of the model's prompts, up to its first colon."""
        return tuple("".join(prompt.partition(":")[:2]) for prompt in self.known)

    def needed_by(self, templates: Mapping[str, Template]) -> dict[str, str]:
        """Leaves out each template that opens as a prompt of the model does, such as with an `Instruct:` of its own."""
        lacking = (role for role, template in templates.items() if not template.literals[0].startswith(self.openings))
        return {role: self.by_role[role] for role in lacking if role in self.by_role}


def takes_prefixes(options: JobOptions) -> bool:
    return "input_type" in options.endpoint.table_takes and options.input_type != "none"
