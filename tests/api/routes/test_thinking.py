"""What a job tells its engine about thinking and the date, and how thinking and loops show in its result."""

import json
from datetime import datetime

import pytest

from headrace.client import ApiError
from tests.api.routes.test_jobs import PROMPT, create, ended, results, tickets
from tests.support import real
from tests.support.batches import request

LABELS = {"choices": ["a", "b"]}


def terms(cluster, job):
    return json.loads(results(cluster, job)[0]["output"])


@pytest.mark.parametrize(
    ("options", "think"),
    [
        ({}, None),
        (LABELS, False),
        ({"schema": {"type": "object"}}, False),
        (LABELS | {"think": True, "params": {"thinking_token_budget": 9}}, True),
        (LABELS | {"params": {"chat_template_kwargs": {"enable_thinking": True}}}, None),
        ({"think": False}, False),
    ],
)
def test_thinking_is_off_by_default_with_choices_or_a_schema(cluster, options, think):
    assert terms(cluster, create(cluster, tickets("TERMS"), **options))["think"] is think
    seen = cluster.client.preview(input=cluster.upload(tickets("Hello")), model="fake", prompt=PROMPT, **options)
    assert seen["think"] is think


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"think": False, "params": {"reasoning_effort": "high"}}, "both switch thinking"),
        ({"think": True, "params": {"chat_template_kwargs": {"thinking": False}}}, "both switch thinking"),
        (LABELS | {"think": True, "confidence": True}, "cannot go with think"),
        ({"think": False, "task": "embed"}, "no think"),
    ],
)
def test_think_is_refused_beside_what_contradicts_it(cluster, options, words):
    with pytest.raises(ApiError, match=words):
        create(cluster, tickets("Hello"), **options)


def test_a_job_that_thinks_has_the_column_even_if_no_row_thought(cluster):
    assert results(cluster, create(cluster, tickets("Hello"), think=True))[0]["reasoning"] is None


def test_a_retry_of_a_retry_has_the_first_jobs_time_and_may_think(cluster):
    # No answer is one of the choices, so each retry runs the row again.
    first = ended(cluster, create(cluster, tickets("TERMS"), **LABELS))
    second = ended(cluster, cluster.client.retry(first.id))
    third = cluster.client.retry(second.id, think=True)
    assert terms(cluster, third) == terms(cluster, first) | {"think": True}
    assert int(datetime.fromisoformat(terms(cluster, first)["time"]).timestamp()) == first.raw["created_at"]
    reusing = create(cluster, tickets("TERMS"), **LABELS, reuse=first.id)
    assert terms(cluster, reusing)["time"] > terms(cluster, first)["time"]


def test_only_a_table_job_may_be_given_defaults(cluster):
    _, (line,), _ = real.run(cluster, [request("a", "TERMS", headrace_think=True)])
    told = json.loads(line["response"]["body"]["choices"][0]["message"]["content"])
    assert (told["is_table"], told["think"]) == (False, None)
    assert terms(cluster, create(cluster, tickets("TERMS")))["is_table"]


def test_a_row_that_looped_is_flagged_and_a_retry_finds_it(cluster):
    job = ended(cluster, create(cluster, tickets("LOOP", "Hello")))
    looped, whole = results(cluster, job)
    assert (looped["finish_reason"], whole["error"], job.raw["rows_flagged"]) == ("repetition", None, 1)
    assert looped["error"].startswith("repetition: The model kept repeating itself")
    assert any("kept repeating themselves" in warning for warning in job.warnings)
    cluster.journal.write_text("")
    retry = cluster.client.retry(job.id, params={"presence_penalty": 1})
    assert [row["error"] for row in results(cluster, retry)] == [None, None]
    assert len(cluster.engine_runs()) == 1
