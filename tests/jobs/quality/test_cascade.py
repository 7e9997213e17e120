"""The cascade's arithmetic, on vectors in memory."""

from datetime import datetime, timedelta
from functools import cache
from itertools import combinations
from math import comb
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from headrace.formats.checkpoints import checked_by
from headrace.jobs.quality.cascade import audit
from headrace.jobs.quality.cascade.audit import Audited, cut, tolerated_disagreements
from headrace.jobs.quality.cascade.classifier import Classifier
from headrace.jobs.quality.cascade.learner import Ask, Learner
from headrace.jobs.quality.cascade.report import CascadeReport, RoundReport
from headrace.jobs.quality.cascade.sizes import Sizes, allowed_disagreements, why_no_proxy
from headrace.jobs.quality.cascade.vectors import Block, Lowest
from headrace.jobs.tables.cascade.timing import with_time_saved

ROWS = 3000


def clusters(labels=4, spread=0.5, shares=None, rows=ROWS):
    draw = np.random.default_rng(0)
    truth = draw.choice(labels, rows, p=shares)
    return (np.eye(8)[truth] + draw.normal(0, spread, (rows, 8))).astype(np.float32), truth


def run(vectors, truth, target=0.9, seed=0, keys=None, block_rows=1000):
    """The decision, the proxy's answers and the rows that were asked. A label of -1 is a row that the model fails."""
    numbers = np.arange(len(truth))
    keys = np.random.default_rng(1).permutation(len(truth)) if keys is None else keys
    whole = Block(numbers, keys, vectors)

    def blocks():
        return (whole.at(numbers[at : at + block_rows]) for at in range(0, len(truth), block_rows))

    learner, labels = Learner(list("abcdefgh"), target, seed, len(truth)), {}
    while isinstance(step := learner.step(blocks, labels), Ask):
        labels |= {row: int(truth[row]) for row in numbers[np.isin(keys, list(step.keys))].tolist() if truth[row] >= 0}
        learner = msgspec.msgpack.decode(msgspec.msgpack.encode(learner), type=Learner)
    return step, dict(learner.proxy_answers(blocks, step)), labels


def disagreements(answers, truth):
    return sum(label != truth[row] for row, label in answers.items())


@pytest.mark.parametrize(
    "wrong", [range(16), range(0, 16, 2), range(7), range(8, 16), (1, 2, 3, 5, 8, 13, 14)], ids=str
)
def test_of_every_audit_that_could_be_drawn_at_most_one_in_twenty_misses(wrong, monkeypatch):
    monkeypatch.setattr(audit, "tolerated_disagreements", cache(tolerated_disagreements))
    population, audited, allowed = 16, 6, 6
    rows = [Audited(1 - place / 100, place, 0, int(place in wrong)) for place in range(population)]
    missed, answered = 0, 0
    for drawn in combinations(rows, audited):
        threshold, _ = cut(drawn, population, allowed, "ab")
        by_proxy = [row for row in rows if row[:2] > threshold and row not in drawn]
        missed += sum(row.label for row in by_proxy) > allowed
        answered += len(by_proxy)
    assert answered and missed / comb(population, audited) <= 0.05


def test_the_audit_tolerates_as_many_disagreements_as_the_risk_allows():
    def risk(found, population=2000, audited=200, allowed=100):
        marked = allowed + 1 + found
        ways = sum(comb(marked, n) * comb(population - marked, audited - n) for n in range(found + 1))
        return ways / comb(population, audited)

    tolerated = tolerated_disagreements(2000, 200, 100)
    assert risk(tolerated) <= 0.025 < risk(tolerated + 1) and tolerated == 4
    assert tolerated_disagreements(2000, 10, 100) == -1
    assert tolerated_disagreements(300, 200, 100) == 200


def test_the_target_is_seldom_missed_and_the_proxy_is_not_held_back():
    vectors, truth = clusters()
    found = [run(vectors, truth, seed=seed)[1] for seed in range(40)]
    wrong = [disagreements(answers, truth) for answers in found]
    assert sum(count > 300 for count in wrong) <= 4
    assert np.mean(wrong) > 120 and np.mean(list(map(len, found))) > ROWS / 2


def test_the_proxy_answers_no_row_that_the_model_was_asked_and_blocks_change_nothing():
    vectors, truth = clusters()
    decision, answers, asked = run(vectors, truth)
    assert answers and not answers.keys() & asked.keys() and list(answers) == sorted(answers)
    again, other_answers, other_asked = run(vectors, truth, block_rows=77)
    assert (again.audit, other_answers, other_asked) == (decision.audit, answers, asked)
    assert run(vectors, truth, seed=1)[2] != asked


def test_the_classifier_never_learns_from_the_audit():
    vectors, truth = clusters()
    block, labels = Block(np.arange(ROWS), np.arange(ROWS), vectors), dict(enumerate(truth.tolist()))
    learner = Learner(list("abcd"), 0.9, 0, ROWS)
    while (ask := learner.step(lambda: iter([block]), labels)).phase != "auditing":
        pass
    before = learner.classifier
    assert not ask.keys & {each.key for each in learner.taught}
    assert learner.step(lambda: iter([block]), labels).audit.rows == len(ask.keys) and learner.classifier == before


def test_copies_of_a_row_are_asked_once_and_never_get_two_labels():
    vectors, truth = clusters()
    keys = np.where(np.arange(ROWS) % 2, np.arange(ROWS), 0)
    decision, answers, asked = run(vectors[keys], truth[keys], keys=keys)
    assert decision.reason is None and asked.keys() >= set(range(0, ROWS, 2))
    assert len(answers) > ROWS / 4 and disagreements(answers, truth[keys]) <= 300


def test_a_row_that_the_model_fails_earns_the_proxy_no_disagreement():
    vectors, truth = clusters()
    # The model fails the rows of one label, which the proxy can tell from the others only by its doubt.
    failing = np.where(truth == 0, -1, truth)
    assert run(vectors, failing)[0].audit.tolerated < run(vectors, truth)[0].audit.tolerated
    assert run(vectors, np.full(ROWS, -1))[0].reason == "the model gave no label to any of the first rows"


@pytest.mark.parametrize("shares", [[0.25] * 4, [0.5, 0.5, 0, 0], [0.92, 0.08, 0, 0]], ids=str)
def test_a_proxy_that_knows_nothing_answers_nothing(shares):
    vectors, truth = clusters(spread=100, shares=shares)
    found = [run(vectors, truth, target=0.8, seed=seed) for seed in range(10)]
    declined = [answers for decision, answers, _ in found if "the proxy is no good here" in str(decision.reason)]
    # An audit may see too few rows of a rare label to tell.
    unproven = [decision for decision, *_ in found if decision.reason is None and decision.audit.disagreements < 5]
    assert len(declined) == 10 - len(unproven) > 5 and not any(declined)


def test_where_the_model_gives_one_label_the_proxy_gives_it_too():
    vectors, _ = clusters()
    decision, answers, asked = run(vectors, np.full(ROWS, 2))
    assert (set(answers.values()), len(answers) + len(asked), decision.audit.disagreements) == ({2}, ROWS, 0)


@pytest.mark.parametrize("labels", [2, 4])
def test_an_embedder_whose_vectors_all_lie_close_together_is_learnt_as_well(labels):
    vectors, truth = clusters(labels, spread=0.2, rows=300)
    narrow = (1 + vectors / 100).astype(np.float32)
    wide, close = (Classifier.fitted(each, truth * 2).guess(each) for each in (vectors, narrow))
    assert (wide.labels == truth * 2).all() and (close.labels == wide.labels).all()
    assert close.margins == pytest.approx(wide.margins, abs=0.02)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_long_fit_gives_way_between_its_stretches():
    vectors, checks = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32), []
    with checked_by(lambda: checks.append(None)):
        Classifier.fitted(vectors, np.arange(300) % 2)
        quick = len(checks)
        Classifier.fitted(vectors * 4 ** np.arange(8, dtype=np.float32), vectors[:, 3:].argmax(axis=1))
    assert quick == 1 < len(checks) - quick


def test_the_lowest_rows_are_kept_whatever_block_they_come_in():
    scores, keys = np.array([5.0, 1, 1, 9, 0, 1, 3]), np.array([10, 12, 12, 13, 14, 11, 15])
    block = Block(np.arange(7), keys, np.eye(7, dtype=np.float32))
    for is_distinct, rows in ((True, [4, 5, 1, 6]), (False, [4, 5, 1, 2])):
        lowest = Lowest(4, is_distinct=is_distinct)
        for places in np.array_split(np.arange(7), 8):
            lowest.add(block.at(places), scores[places])
        assert lowest.block.rows.tolist() == lowest.block.vectors.argmax(axis=1).tolist() == rows


def test_sizes_follow_the_table_and_are_bounded():
    assert Sizes.of(22_500, 10, 0.95) == (195, 498)
    assert Sizes.of(10_003, 77, 0.9) == (294, 230)
    assert Sizes.of(10**9, 1000, 0.99) == (4000, 20_000)
    assert why_no_proxy(600, 2, 0.95) is None and "599 rows to run are too few" in why_no_proxy(599, 2, 0.95)
    assert "at least 5,240 rows" in why_no_proxy(5000, 2, 0.999)
    assert [allowed_disagreements(1000, target) for target in (0.9, 0.95, 0.9995)] == [100, 50, 0]


def test_time_saved_goes_by_the_quickest_round_and_counts_every_other_wait_against_the_proxy():
    def at(seconds):
        return datetime(2030, 1, 1) + timedelta(seconds=seconds)

    # Embedding and loading took 60 seconds, and the fits 10. The last round stood still for 100.
    rounds = [RoundReport(100, 100, 20), RoundReport(100, 100, 10), RoundReport(300, 200)]
    report = CascadeReport(job_id="a", model="m", proxy="p", target=0.9, requests=5400, rounds=rounds, proxy_rows=9000)
    times = {"in_progress_at": at(0), "started_at": at(60), "round_began_at": at(100), "finalizing_at": at(220)}
    job = SimpleNamespace(id="a", ending="completed", **times)
    assert with_time_saved(report, job).seconds_saved == 5000 * 0.1 - 70
    assert with_time_saved(msgspec.structs.replace(report, proxy_rows=0), job).seconds_saved == -70
