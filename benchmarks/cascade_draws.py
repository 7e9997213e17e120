"""Runs the cascade's own arithmetic many times, with vectors in memory and a list of labels for the model."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from headrace.jobs.quality.cascade.learner import Ask, Learner
from headrace.jobs.quality.cascade.vectors import Block

_BLOCK_ROWS = 4096


def shuffled(draw, labels):
    return draw.permutation(len(labels)), labels


def sorted_by_label(_, labels):
    return np.argsort(labels, kind="stable"), labels


def noisy(draw, labels):
    """A tenth of the model's answers are random."""
    at_random = draw.integers(labels.max() + 1, size=len(labels))
    return draw.permutation(len(labels)), np.where(draw.random(len(labels)) < 0.1, at_random, labels)


def skewed(draw, labels):
    """Half of the labels are merged into the first, and the nth label that is left keeps an nth of its rows."""
    merged = np.where(labels % 2, 0, labels // 2)
    rows = draw.permutation(len(labels))
    return rows[draw.random(len(rows)) * (1 + merged[rows]) < 1], merged


TABLES = {"shuffled": shuffled, "sorted": sorted_by_label, "noisy": noisy, "skewed": skewed}


def one_draw(vectors, labels, target, table, seed):
    """The rows, the model's calls, and the rows whose label is not the model's."""
    draw = np.random.default_rng(seed)
    order, labels = TABLES[table](draw, labels)
    whole, labels = Block(np.arange(len(order)), draw.permutation(len(order)), vectors[order]), labels[order]
    blocks = [whole.at(whole.rows[at : at + _BLOCK_ROWS]) for at in range(0, len(order), _BLOCK_ROWS)]
    learner, answered = Learner(list(map(str, range(labels.max() + 1))), target, seed, len(order)), {}
    while isinstance(step := learner.step(partial(iter, blocks), answered), Ask):
        answered = {row: int(labels[row]) for row in learner.asked_rows()}
    by_proxy = list(learner.proxy_answers(partial(iter, blocks), step))
    return len(order), len(order) - len(by_proxy), sum(label != labels[row] for row, label in by_proxy)


def many_draws(vectors, labels, target, table="shuffled", seeds=200):
    with ProcessPoolExecutor() as pool:
        found = pool.map(partial(one_draw, vectors, labels, target, table), range(seeds), chunksize=10)
        rows, calls, wrong = np.array(list(found)).T
    agreements, savings = 1 - wrong / rows, rows / calls
    return {
        "rows": round(rows.mean()),
        "calls": round(calls.mean()),
        "fewer_calls": round(rows.sum() / calls.sum(), 2),
        "fewer_calls_5th_95th": np.percentile(savings, [5, 95]).round(2).tolist(),
        "agreement": round(agreements.mean(), 4),
        "least_agreement": round(agreements.min(), 4),
        "missed": int((agreements.round(9) < target).sum()),
        "declined": int((calls == rows).sum()),
        "seeds": seeds,
    }
