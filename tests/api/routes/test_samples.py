import io

import openpyxl
import pyarrow as pa

from headrace.client.sampling import drawn_rows
from tests.api.routes.test_jobs import PROMPT, create, ended, parquet, results, tickets
from tests.api.routes.test_reuse import ran
from tests.formats.tables.test_reading import as_xlsx

TEXTS = [f"t{n}" for n in range(40)]
CHUNK = {"column": "Ticket text", "max_tokens": 1}


def drawn(size, seed=0, among=TEXTS):
    return [among[row] for row in drawn_rows(len(among), size, seed)]


def texts_of(cluster, job):
    return [row["Ticket text"] for row in results(cluster, job)]


def test_every_kind_of_input_gives_the_same_rows(cluster, tmp_path):
    (tmp_path / "a.csv").write_text("\n".join(["Ticket text", *TEXTS[:7]]))
    (tmp_path / "b.csv").write_text("\n".join(["Ticket text", *TEXTS[7:]]))
    asked = {"sample": 6, "seed": 3}
    book = as_xlsx(Sheet=[["Ticket text", "n"], *([text, n + 0.5] for n, text in enumerate(TEXTS))])
    files = [book, tickets(*TEXTS), parquet(pa.table({"Ticket text": TEXTS}), row_group_size=9)]
    jobs = [create(cluster, content, **asked) for content in files]
    for source in (tmp_path, create(cluster, tickets(*TEXTS))):
        jobs.append(cluster.client.create_job(input=source, model="fake", prompt=PROMPT, **asked))
    assert [texts_of(cluster, job) for job in jobs] == [drawn(6, 3)] * 5
    saved = cluster.http.get(f"/v1/jobs/{jobs[0].id}/results", params={"format": "xlsx"}).content
    _, *rows = openpyxl.load_workbook(io.BytesIO(saved)).active.values
    assert [row[:2] for row in rows] == [(TEXTS[n], n + 0.5) for n in drawn_rows(40, 6, 3)]


def test_a_larger_sample_reuses_a_smaller_and_a_retry_keeps_its_rows(cluster):
    small, _ = ran(cluster, TEXTS, sample=4)
    large, runs = ran(cluster, TEXTS, sample=10, reuse=small.id)
    assert runs == sorted(set(drawn(10)) - set(drawn(4))) and len(runs) == 6
    retry = ended(cluster, cluster.client.retry(large.id))
    assert (texts_of(cluster, retry), retry.raw["detected"]["sampled_from"]) == (drawn(10), 40)


def test_the_limit_comes_before_the_sample_and_the_split_after(cluster):
    job = create(cluster, tickets(*(f"{text} end" for text in TEXTS)), limit=20, sample=3, chunk=CHUNK)
    pieces = [piece.strip() for piece in texts_of(cluster, job)]
    assert pieces == [piece for text in drawn(3, among=TEXTS[:20]) for piece in (text, "end")]
