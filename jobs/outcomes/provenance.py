"""Which model answered which rows, in a job that has kept answers from earlier jobs."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from headrace.jobs.records import Origin, Result


class Kept(NamedTuple):
    job_id: str
    model: str | None
    revision: str | None
    rows: int


@dataclass(frozen=True)
class Provenance:
    """`own` has no revision until a worker has taken the job."""

    own: Origin
    kept: list[Kept]
    # A job that mixes models on purpose has the same columns, however many rows each answered.
    always_names_model: bool = False

    @property
    def kept_rows(self) -> int:
        return sum(kept.rows for kept in self.kept)

    @property
    def revision(self) -> str | None:
        """The model revision that every row ran on, or None if there are several."""
        revisions = {revision for _, revision in self._models_and_revisions()}
        return revisions.pop() if len(revisions) == 1 else None

    @cached_property
    def columns(self) -> list[str]:
        """The columns that a result needs in order to say which model and revision answered each row."""
        pairs = self._models_and_revisions()
        mixes_models = any(kept.model != self.own.model for kept in self.kept)
        columns = ["model"] if mixes_models or self.always_names_model else []
        if len(pairs) > len({model for model, _ in pairs}):
            columns.append("model_revision")
        return columns

    def of(self, result: Result) -> dict[str, str | None]:
        """A value for each possible column."""
        if not result.reply.ok:
            return {"model": None, "model_revision": None}
        origin = result.origin or self.own
        return {"model": origin.model, "model_revision": origin.revision}

    def cells(self, result: Result) -> list[str | None]:
        """A value for each of `columns`."""
        return [self.of(result)[name] for name in self.columns]

    def _models_and_revisions(self) -> set[tuple[str | None, str]]:
        sources: list[Origin | Kept] = [self.own, *self.kept]
        return {(source.model, source.revision) for source in sources if source.revision}
