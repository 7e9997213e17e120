"""LOTUS's cascade for a filter: `use_lotus.py ROWS.json PROXY`. Its model is a stand-in that knows every answer."""

import json
import re
import sys
from itertools import product
from pathlib import Path

import lotus
import numpy as np
import pandas as pd
from lotus.models import LM, SentenceTransformersRM
from lotus.types import CascadeArgs, LMOutput, ProxyModel
from lotus.vector_store import FaissVS

SEEDS = 5


class Knowing(LM):
    def __call__(self, messages, **_):
        texts = [re.search("«(.*)»", str(each[-1]["content"]))[1] for each in messages]
        self.asked.update(texts)
        return LMOutput([str(self.answers[text]) for text in texts])

    def encode_text(self, _):
        return [0]


class Clipped(FaissVS):
    """LOTUS takes the square root of each similarity, and fails on one below 0."""

    def __call__(self, *arguments, **named):
        found = super().__call__(*arguments, **named)
        found.distances = np.clip(found.distances, 0, 1)
        return found


class Remembering(SentenceTransformersRM):
    """Embeds each text once, for all the runs."""

    def __call__(self, texts):
        if new := [text for text in texts if text not in VECTORS]:
            VECTORS.update(zip(new, super().__call__(new), strict=True))
        return np.array([VECTORS[text] for text in texts])


def runs(frame, claim, **settings):
    calls, agreements = [], []
    for seed in range(SEEDS):
        model.asked = set()
        args = CascadeArgs(proxy_model=ProxyModel.EMBEDDING_MODEL, cascade_IS_random_seed=seed, **settings)
        kept = frame.sem_filter(claim, cascade_args=args)
        calls.append(len(model.asked))
        agreements.append((frame.index.isin(kept.index) == frame["text"].map(model.answers)).mean())
    return {"calls": round(np.mean(calls)), "agreement": round(np.mean(agreements), 4)}


VECTORS = {}
model = Knowing()
lotus.settings.configure(lm=model, rm=Remembering(sys.argv[2]), vs=Clipped())
figures = {}
for claim, model.answers in json.loads(Path(sys.argv[1]).read_text()).items():
    frame = pd.DataFrame({"text": list(model.answers)}).sample(frac=1, random_state=0, ignore_index=True)
    frame = frame.sem_index("text", "index")
    own = figures[claim] = {"defaults": runs(frame, claim)}
    # LOTUS pairs the nth best similarity with the nth row, so it does best on rows that are in that order.
    query = lotus.nl_expression.nle2str(claim, ["text"])
    frame = frame.sem_search("text", query, K=len(frame)).reset_index(drop=True).sem_index("text", "sorted")
    for target, share in product((0.8, 0.9), (0.02, 0.1)):
        settings = {"recall_target": target, "precision_target": target, "sampling_percentage": share}
        own[f"tuned, {target}, {share}"] = runs(frame, claim, cascade_IS_max_sample_range=len(frame), **settings)
print(json.dumps(figures))
