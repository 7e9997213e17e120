"""Planning and assembly give the same result, whoever runs their errands."""

import io
import json
import random
from concurrent.futures import Future

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.base.errors import BadLines
from headrace.base.settings import Settings
from headrace.formats.tables import table as tables
from headrace.formats.tables import writing
from headrace.jobs.batches.reading import plan_batch
from headrace.jobs.endpoints import BY_PATH, CHAT
from headrace.jobs.errands import Crew, Workbench
from headrace.jobs.options import Chunking, JobOptions, Output
from headrace.jobs.outcomes.joining import of_table
from headrace.jobs.outcomes.provenance import Provenance
from headrace.jobs.planning import partitions
from headrace.jobs.planning.planner import Planner
from headrace.jobs.prompts import splitting
from headrace.jobs.prompts.prompter import PromptModel
from headrace.jobs.prompts.splitting import Sizes, SplitTexts
from headrace.jobs.records import PLAN, Origin, Reply, Result
from headrace.jobs.row_ids import Gold, of_gold
from headrace.jobs.tables import partitions as table_partitions
from headrace.jobs.tables.encoding import Reading, encoded_table
from headrace.jobs.tables.planning import plan_table
from headrace.storage.readers import tokenizer_of
from headrace.workers.coordinator import errand_wire
from headrace.workers.coordinator.crew import SharedCrew
from tests.formats.tables.test_reading import open_table
from tests.support.batches import Submitted, jsonl, request
from tests.support.cluster import kill, until
from tests.support.real import SMOL

SETTINGS = Settings(models={"fake": {}, "other": {}, "smol": {"source": SMOL}})
BENCH = Workbench(SETTINGS, lambda model: tokenizer_of(SETTINGS, model))


class Late:
    """Hands whose outputs come only once they are full, so that errands are made well ahead. Some are lost."""

    def __init__(self):
        self.outputs = []

    def seats(self):
        return 3

    def has_room(self):
        return True

    def take(self, errand):
        self.outputs.append(errand_wire.run(errand, BENCH))
        future = Future()
        future.set_result(None if len(self.outputs) % 5 == 0 else self.outputs[-1])
        future.done = lambda: False
        return future


@pytest.fixture
def both_ways(monkeypatch):
    """Does some work in one piece, and then in many errands that go over the wire. The outcomes must be equal."""

    def run(work):
        whole, hands = work(Crew(BENCH)), Late()
        for module, name in [(partitions, "_FIRST_BYTES"), (partitions, "PARTITION_BYTES"), (tables, "BATCH_BYTES")]:
            monkeypatch.setattr(module, name, 1500)
        monkeypatch.setattr(splitting, "_GROUP_CHARACTERS", 1500)
        monkeypatch.setattr(table_partitions, "PARTITION_BYTES", 1500)
        monkeypatch.setattr(table_partitions, "_MOST_REQUEST_BYTES", 600)
        assert work(SharedCrew(BENCH, [hands])) == whole
        assert len(hands.outputs) > 5 and all(hands.outputs)
        return whole

    return run


def by_row(plan, sink):
    tasks = (task for shard in plan.shards for task in PLAN.unpack(sink.getvalue()[shard.start :][: shard.length]))
    return {row: (task.body, task.ids[n]) for task in tasks for n, row in enumerate(task.rows)}


@pytest.mark.parametrize("skip_invalid", [False, True])
def test_a_batchs_model_faults_and_warnings_are_those_of_the_whole_file(both_ways, skip_invalid):
    rows = [request(str(n % 90), f"Row {n}", model="other" if 6 < n < 30 else "fake") for n in range(100)]
    rows[50]["body"]["odd"] = rows[80]["body"]["odd"] = 1

    def work(crew):
        planner = Planner(BY_PATH[CHAT], sink := io.BytesIO(), None)
        try:
            plan = plan_batch(io.BytesIO(b"\n{\n" + jsonl(rows).encode()), BY_PATH[CHAT], planner, crew, skip_invalid)
        except BadLines as error:
            return [(fault.line, fault.code) for fault in error.faults]
        return plan.model, plan.known, plan.report.warnings, by_row(plan, sink)

    found = both_ways(work)
    if skip_invalid:
        assert found[:3] == ("fake", 31, ["The field 'odd' (first on line 53) is unknown to vLLM, which ignores it."])
    else:
        assert found[:2] == [(2, "invalid_json_line"), (10, "mismatched_model")]


def plan_of(content, crew, **asked):
    options = JobOptions(input="", model="smol", **asked)
    planner, copy = Planner(options.endpoint, sink := io.BytesIO(), None), io.BytesIO()
    model = PromptModel(BENCH.tokenizer_of("smol") if options.chunk else None)
    plan = plan_table(open_table(content, options.names()), options, planner, copy, crew, model=model)
    return options, plan, by_row(plan, sink), copy.getvalue()


def test_what_a_late_row_shows_holds_for_the_whole_table(both_ways):
    rows = [{"a": "x", "n": n} for n in range(200)]
    rows[60] = {"a|upper": "A key", "n": 0.5, "late": True}

    def work(crew):
        _, plan, requests, _ = plan_of(jsonl(rows), crew, prompt="{{ a|upper }} {{ n }}")
        return plan.report.columns, plan.known, requests

    columns, refused, _ = both_ways(work)
    assert (columns, refused) == ({"a": "string", "n": "float64", "a|upper": "string", "late": "bool"}, 139)


@pytest.mark.parametrize(("overlap", "is_json"), [(0, False), (7, False), (7, True)])
def test_texts_are_split_as_one_core_would_split_them(both_ways, overlap, is_json):
    rng = random.Random(0)
    texts = [" ".join(rng.choices(["mill", "race", "水车", "wheel"], k=rng.randrange(1, 300))) for _ in range(20)]
    content = jsonl({"text": text} for text in texts) if is_json else "text\n" + "\n".join(texts)

    def work(crew):
        return plan_of(content, crew, prompt="{{ text }}", chunk=Chunking("text", 8, overlap))[2]

    pieces = [json.loads(body)["messages"][0]["content"] for _, (body, _) in sorted(both_ways(work).items())]
    assert pieces == [piece for text in texts for piece in BENCH.tokenizer_of("smol").pieces(text, 8, overlap)]


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet"])
def test_a_result_and_its_counts_are_those_of_one_pass(both_ways, format):
    content = "text,g\n" + "".join(f"Row {n} {'.' * 50},a\n" for n in range(300))

    def result_of(n):
        choice = {"message": {"content": "abc"[n % 7 % 3]}, "finish_reason": "stop", "confidence": n / 300}
        reply = Reply(200, json.dumps({"choices": [choice]}).encode()) if n % 50 else Reply.missing("lost", "Gone.")
        return Result(n, of_gold(Gold(("a",))), reply)

    def work(crew):
        asked = {"prompt": "{{ text }}", "choices": ["a", "b"], "gold": "g", "confidence": True}
        options, plan, _, copy = plan_of(content, crew, **asked, output=Output(format))
        reading = Reading.of(options, plan.report, Provenance(Origin("job_0", "smol", None), []), options.extras())
        table, answers, results = tables.load(io.BytesIO(copy), {}), reading.answers(), map(result_of, range(1, 301))
        if type(crew) is Crew:
            joined = of_table(table, plan.report.columns, answers, results)
        else:
            joined = encoded_table(table, reading, answers, results, crew)
        written = b"".join(writing.write(joined, format))
        counts = answers.flagged, answers.answer_counts, answers.labels.counted(), answers.grades.counts()
        return pq.read_table(pa.BufferReader(written)).to_pylist() if format == "parquet" else written, counts

    _, (flagged, *_, grades) = both_ways(work)
    assert (flagged, grades.rows) == (84, 300)


def test_an_errand_that_waits_behind_anothers_is_taken_back_and_those_left_are_abandoned():
    class Blocked(Late):
        def take(self, errand):
            self.outputs.append(Future())
            return self.outputs[-1]

    hands = Blocked()
    split = SharedCrew(BENCH, [hands]).map(lambda text: SplitTexts(Sizes("smol", 8, 0), [text]), ["a", "b", "c"])
    assert next(split) == ("a", ([[(0, 1)]], 1))
    split.close()
    assert [sent.cancelled() for sent in hands.outputs] == [True] * 3


def wide(count):
    return [f"{n} {'word ' * 2000}" for n in range(count)]


def test_a_helper_that_is_killed_is_replaced_and_none_outlives_its_coordinator(cluster):
    kill(cluster.the_coordinator)
    coordinator = cluster.coordinator(coordinator_cores=2)
    process = psutil.Process(coordinator.child.pid)
    (helper,) = until(process.children)
    until(lambda: "Ready" in coordinator.log.read_text())
    helper.kill()
    cluster.worker()
    assert Submitted.of(cluster, wide(200)).check() == {}
    assert "A helper died" in coordinator.log.read_text()
    children = process.children()
    assert children
    kill(coordinator)
    until(lambda: not any(each.is_running() and each.status() != "zombie" for each in children))


@pytest.mark.parametrize("fault", ["stall", "die-before"])
def test_another_coordinator_runs_errands_and_a_job_outlasts_its_death(cluster, fault):
    kill(cluster.the_coordinator)
    cluster.db.all("DELETE FROM coordinators")
    cluster.gate.touch()
    trap = "headrace.storage.postgres.errands:finish", fault
    both = [cluster.coordinator(coordinator_cores=1, sabotage=trap) for _ in range(2)]
    reports = "SELECT min(alive_until) FROM coordinators HAVING count(*) = 2"
    first = until(lambda: cluster.db.all(reports))
    until(lambda: cluster.db.all(reports) != first)
    cluster.worker()
    assert Submitted.of(cluster, wide(200)).check() == {}
    if fault == "stall":
        assert any("STALLED" in each.log.read_text() for each in both)
        assert not [key for key in cluster.objects() if "errand" in key]
    else:
        assert sorted(each.running for each in both) == [False, True]
