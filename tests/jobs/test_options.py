from dataclasses import dataclass, replace

import pytest
from pydantic import TypeAdapter, ValidationError

from headrace.api.services.submission import identity_of
from headrace.base.errors import BadRequest
from headrace.formats.tables.options import ReadOptions
from headrace.jobs.options import JobOptions
from headrace.jobs.tables.kind import TableKind
from tests.support.cluster import ROOT
from tests.support.job_options import FILES

ASKED = {"input": "file-0", "model": "smol", "prompt": "{{ text }}"}


@dataclass(frozen=True, kw_only=True)
class LaterReadOptions(ReadOptions):
    decimal: str = "."


@dataclass(frozen=True, kw_only=True)
class LaterOptions(JobOptions):
    polite: bool = True


def identity(options):
    return identity_of(TableKind.asked(options).new_job("ana"))


def test_a_later_option_changes_a_jobs_identity_only_when_it_is_set():
    first = identity(JobOptions(**ASKED, read=ReadOptions(sheet="A")))
    later = LaterOptions(**ASKED, read=LaterReadOptions(sheet="A"))
    assert identity(later) == first
    assert identity(replace(later, polite=False)) != first
    assert identity(replace(later, read=LaterReadOptions(sheet="A", decimal=","))) != first


def test_a_stored_job_opens_though_a_request_like_it_is_past_a_limit():
    stored = ASKED | {"output_column": "x" * 201, "read": {"header_line": 20_000}}
    with pytest.raises(ValidationError, match="2 validation errors"):
        TypeAdapter(JobOptions).validate_python(stored)
    loaded = TableKind.load(stored).spec
    assert (loaded.output_column, loaded.read.header_line) == ("x" * 201, 20_000)
    assert TableKind(loaded).stored()["read"]["header"] is True


@pytest.mark.parametrize("name", FILES)
def test_what_is_written_from_the_options_is_current(name):
    assert (ROOT / name).read_text() == FILES[name](), "Run scripts/job-options."


def test_a_seed_with_no_sample_points_to_the_models_seed():
    with pytest.raises(BadRequest, match="--param seed=7"):
        TableKind.asked(JobOptions(**ASKED, seed=7))
    assert TableKind.asked(JobOptions(**ASKED, seed=7, sample=2)).spec.seed == 7
