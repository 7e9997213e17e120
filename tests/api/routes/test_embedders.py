"""An embedder's own prompts, and cuts that fit its worker's context, through a service."""

import struct

import pytest

from headrace.client import ApiError
from headrace.storage.postgres import catalog, tables
from headrace.storage.postgres.keys import OPERATOR
from tests.api.routes.test_jobs import PROMPT, create, ended, results, tickets
from tests.support import short_engine
from tests.support.cluster import WarmCluster, until
from tests.support.fake_engine import vector_of
from tests.support.sentence_models import write_embedder
from tests.support.words import word_tokenizer, words

EMBED = {"model": "short", "task": "embed"}
FIT = {"column": "Ticket text"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder")
    word_tokenizer(folder)
    write_embedder(folder, prompts={"query": "query: ", "document": "passage: "})
    short = {"engine": short_engine.NAME, "tokenizer": str(folder)}
    models = {"short": short, "later": short, "bare": {"engine": short_engine.NAME}}
    with WarmCluster(tmp_path_factory.mktemp("service"), models) as cluster:
        cluster.coordinator()
        worker = cluster.worker("short")
        cluster.api()
        cluster.ready(worker)
        yield cluster


def vectors(cluster, job):
    return results(cluster, job, "parquet")["output"].to_pylist()


def embedded(*texts):
    return [list(struct.unpack("<8f", vector_of(text, 8))) for text in texts]


@pytest.mark.parametrize(("input_type", "text"), [(None, "passage: a"), ("query", "query: a"), ("none", "a")])
def test_the_models_prompt_is_added_and_the_preview_shows_it(cluster, input_type, text):
    asked = {"input": cluster.upload(tickets("a")), "prompt": PROMPT, "input_type": input_type, **EMBED}
    assert cluster.client.preview(**asked)["prompts"][0]["messages"] == [{"role": "input", "content": text}]
    assert vectors(cluster, cluster.client.create_job(**asked)) == embedded(text)


def test_an_input_type_is_refused_where_the_prompts_cannot_be_known(cluster):
    with pytest.raises(ApiError, match=r"prompts of 'bare' cannot be read.*models.bare.tokenizer"):
        create(cluster, tickets("a"), model="bare", task="embed", input_type="query")


def test_vectors_with_and_without_the_prompt_never_share_a_result(cluster):
    content = tickets("a", words(0, 12))
    old = ended(cluster, create(cluster, content, input_type="none", **EMBED))
    # This is how an earlier release stored a job, which added no prompt.
    spec = catalog.get(cluster.db, OPERATOR, old.id).kind.stored()
    del spec["input_type"]
    cluster.db.execute(tables.jobs.update().where(tables.jobs.c.id == old.id).values(spec=spec))
    retry = ended(cluster, cluster.client.retry(old.id, truncate=FIT))
    assert vectors(cluster, retry) == embedded("a", words(0, 10) + " ")
    assert "this retry keeps that job's" in retry.warnings[0]
    reusing = ended(cluster, create(cluster, tickets("a"), reuse=old.id, **EMBED))
    assert vectors(cluster, reusing) == embedded("passage: a")
    assert "did not put the same prompts" in reusing.warnings[0]


def test_a_long_passages_refusal_and_preview_say_how_to_cut_it(cluster):
    asked = {"input": cluster.upload(tickets(words(0, 12))), "prompt": PROMPT, **EMBED}
    (warning,) = cluster.client.preview(**asked)["warnings"]
    (row,) = results(cluster, cluster.client.create_job(**asked))
    for message in (warning, row["error"]):
        assert """add truncate: {"column": "Ticket text"} (--truncate 'Ticket text')""" in message
        assert message.endswith("add chunk (--chunk 'Ticket text').")


def test_a_cut_with_no_size_waits_for_a_worker_and_fits_its_context(cluster):
    later = {"model": "later", "task": "embed"}
    content = tickets(words(0, 9), words(0, 12))
    cut, split, cancelled = (create(cluster, content, **later, **{how: FIT}) for how in ("truncate", "chunk", "chunk"))
    until(
        lambda: all("cut to fit" in str(cluster.client.job(job.id).waiting_reason) for job in (cut, split, cancelled))
    )
    assert cluster.metrics("later")["backlog_rows"] == 3
    assert ended(cluster, cluster.client.cancel(cancelled.id)).status == "cancelled"
    cluster.worker("later")
    assert vectors(cluster, cut) == embedded(f"passage: {words(0, 9)}", f"passage: {words(0, 9)} ")
    assert [row["truncated"] for row in results(cluster, cut)] == [False, True]
    pieces = [words(0, 7) + " ", words(7, 9), words(0, 7) + " ", words(7, 12)]
    assert [(row["Ticket text"], row["error"]) for row in results(cluster, split)] == [(each, None) for each in pieces]
