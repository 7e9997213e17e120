"""Builds a tiny Qwen3 reranker or embedder with random weights, and asks it through vLLM and through transformers.

Takes `reranker` or `embedder` and a folder, and prints each case's pair of answers as JSON.
"""

import asyncio
import json
import sys
from pathlib import Path

import torch
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer, Qwen3Config, Qwen3ForCausalLM

from headrace.base.settings import Settings
from headrace.jobs.endpoints import BY_PATH, EMBEDDINGS, RERANK
from headrace.storage.hub.tokenizer import load
from headrace.workers.engines.shortcuts import Shortcuts
from headrace.workers.engines.vllm.engine import VllmEngine
from headrace.workers.inference.child_errors import as_engines_process
from tests.support.real import CACHE_BYTES, SMOL
from tests.support.sentence_models import write_embedder, write_reranker

QUERY = "What turns the wheel?"
TEXT = "Water runs down the race and under the wheel of the old mill, which grinds the corn"


def build(kind, folder):
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    if kind == "embedder":  # As Qwen3-Embedding's does, it ends a text with the token that is pooled.
        end = tokenizer.eos_token, tokenizer.eos_token_id
        tokenizer.backend_tokenizer.post_processor = TemplateProcessing(single=f"$A {end[0]}", special_tokens=[end])
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "head_dim": 32, "max_position_embeddings": 128}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2, "vocab_size": len(tokenizer)}
    model = Qwen3ForCausalLM(Qwen3Config(**sizes, **counts, tie_word_embeddings=True, initializer_range=0.2)).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if kind == "embedder":
        write_embedder(folder, card="It supports MRL.")
    else:
        write_reranker(folder, *tokenizer.convert_tokens_to_ids(["no", "yes"]))
    return model, tokenizer


async def rerank(ask, model, tokenizer):
    def score(instruction, document):
        start = tokenizer.encode(f"<|im_start|>Task: {instruction}\nQuery: {QUERY}\nDocument:")
        tokens = start + document + tokenizer.encode("<|im_end|>\nRelevant:")
        no, yes = model(torch.tensor([tokens])).logits[0, -1, tokenizer.convert_tokens_to_ids(["no", "yes"])]
        return [torch.sigmoid(yes - no).item()], len(tokens)

    async def scored(**fields):
        reply = await ask(RERANK, {"query": QUERY, "documents": [TEXT], **fields})
        return [reply["results"][0]["relevance_score"]], reply["usage"]["prompt_tokens"]

    whole = tokenizer.encode(f" {TEXT}")
    cut = {"truncate_prompt_tokens": score("Find it.", whole[:10])[1]}
    return {
        "whole": (await scored(), score("Find it.", whole)),
        "instruction": (await scored(instruction="Judge it."), score("Judge it.", whole)),
        "cut": (await scored(**cut), score("Find it.", whole[:10])),
        "cut on the left": (await scored(**cut, truncation_side="left"), score("Find it.", whole[-10:])),
    }


async def embed(ask, model, tokenizer):
    def vector(tokens, width=None):
        last = model.model(torch.tensor([[*tokens, tokenizer.eos_token_id]])).last_hidden_state[0, -1, :width]
        return (last / last.norm()).tolist(), len(tokens) + 1

    async def embedded(**fields):
        reply = await ask(EMBEDDINGS, {"input": TEXT, **fields})
        return reply["data"][0]["embedding"], reply["usage"]["prompt_tokens"]

    whole, cut = tokenizer.encode(TEXT, add_special_tokens=False), {"truncate_prompt_tokens": 6}
    return {
        "whole": (await embedded(), vector(whole)),
        "dimensions": (await embedded(dimensions=16), vector(whole, 16)),
        "cut": (await embedded(**cut), vector(whole[:5])),
        "cut on the right": (await embedded(**cut, truncation_side="right"), vector(whole[:5])),
        "cut on the left": (await embedded(**cut, truncation_side="left"), vector(whole[-5:])),
    }


async def main(kind, folder):
    model, tokenizer = build(kind, folder)
    settings = Settings(models={"tiny": {"source": str(folder), "vllm": {"kv_cache_memory_bytes": CACHE_BYTES}}})
    engine, shortcuts = VllmEngine("tiny", settings), Shortcuts({}, {})
    await engine.start()
    await shortcuts.prove(engine, 60)

    async def ask(endpoint, body):
        reply = await shortcuts.answer(endpoint, {"model": "tiny", **body})
        assert reply.ok, reply.body
        return json.loads(reply.body)

    try:
        with torch.no_grad():
            cases = await (embed if kind == "embedder" else rerank)(ask, model, tokenizer)
    finally:
        await engine.stop()
    planner, endpoint = load(settings.models["tiny"]), BY_PATH[EMBEDDINGS if kind == "embedder" else RERANK]
    texts = planner.texts_of(endpoint, {"input": TEXT, "query": QUERY, "documents": [TEXT]})
    states = {name: standing["state"] for name, standing in shortcuts.standings.items()}
    print(json.dumps({"cases": cases, "shortcuts": states, "planned": len(planner.of_prompts(endpoint, [texts])[0])}))


if __name__ == "__main__":
    VllmEngine.warm_up()
    VllmEngine.get_ready(as_engines_process)
    asyncio.run(main(sys.argv[1], Path(sys.argv[2])))
