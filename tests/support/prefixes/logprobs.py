"""Compares the logprobs of a tiny model with random weights, with prefixes shared and with nothing cached.

The model runs on vLLM's own class, cache and kernels. Give a family's name, and this prints one line of JSON.
"""

import json
import random
import sys
from collections import Counter
from tempfile import TemporaryDirectory
from unittest import mock

import torch
import transformers
from vllm import EngineArgs, LLMEngine, ModelRegistry, SamplingParams

from headrace.workers.engines.vllm.shortcuts.prefixes import MARK, groups, sources
from headrace.workers.engines.vllm.shortcuts.prefixes.installing import install

_BLOCK, _WINDOW, _CONTEXT, _VOCABULARY = 32, 80, 256, 128
_SHAPE = {
    "vocab_size": _VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "sliding_window": _WINDOW,
    "max_position_embeddings": _CONTEXT,
    # With the usual small weights, a token would hardly move the logits of later ones.
    "initializer_range": 0.12,
}
_MIXED = {"layer_types": ["sliding_attention", "sliding_attention", "full_attention"]}
_FAMILIES = {
    "gemma2": _MIXED,
    "gemma3_text": _MIXED,
    # Its full layers have wider heads, so its groups have two block sizes.
    "gemma4_text": _MIXED | {"global_head_dim": 64, "hidden_size_per_layer_input": 0},
    "gpt_oss": _MIXED | {"num_local_experts": 2, "num_experts_per_tok": 2},
    "mistral": {},
    "llama4_text": {
        "sliding_window": None,
        "attention_chunk_size": 96,
        "no_rope_layer_interval": 3,
        "num_local_experts": 2,
        "moe_layers": [],
        "interleave_moe_layer_step": 0,
        "intermediate_size_mlp": 64,
    },
}


def _prompts():
    """Prompts shorter and longer than the window, which leave their stem before, in and after its last window."""
    rng = random.Random(0)

    def words(count):
        return [rng.randrange(3, _VOCABULARY) for _ in range(count)]

    prompts = []
    for length, forks in [(60, [(9, 20), (45, 17), (59, 1)]), (190, [(20, 105), (100, 26), (150, 40), (183, 6)])]:
        stem = words(length)
        prompts += [stem, *(stem[:shared] + words(own) for shared, own in forks)]
    return prompts


def _save(family, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **_SHAPE | _FAMILIES[family])
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    if family == "gemma4_text":
        # This family does not scale its attention scores, so with random weights a few tokens would take all of it.
        for layer in model.model.layers:
            layer.self_attn.q_norm.weight.data *= 0.15
    model.save_pretrained(folder)
    # vLLM would otherwise import itself again in another process, to inspect the class.
    architecture = type(model).__name__
    ModelRegistry.register_model(architecture, ModelRegistry.models[architecture].load_model_cls())
    return model


@torch.no_grad()
def _least_effect(model, prompt):
    """The least that a change to one token of the last window does to the next token's logprobs."""
    tokens = torch.tensor([prompt] * (_WINDOW + 1))
    for back in range(1, _WINDOW + 1):
        tokens[back, -back] ^= 1
    logprobs = model(tokens, logits_to_keep=1).logits[:, -1].log_softmax(-1)
    return (logprobs[1:] - logprobs[0]).abs().amax(-1).min().item()


class _Engine:
    def __init__(self, folder):
        options = {"dtype": "float32", "enforce_eager": True, "skip_tokenizer_init": True, "max_logprobs": -1}
        sizes = {"block_size": _BLOCK, "max_model_len": _CONTEXT, "max_num_batched_tokens": 160, "max_num_seqs": 9}
        config = EngineArgs(folder, **options, **sizes, kv_cache_memory_bytes=2**21).create_engine_config()
        install(config)
        self._llm = LLMEngine.from_vllm_config(config, disable_log_stats=True)
        self._scheduler = self._llm.engine_core.engine_core.scheduler
        self._schedule, self._scheduler.schedule = self._scheduler.schedule, self._counted_step
        self._pool = self._scheduler.kv_cache_manager.block_pool
        self.managers = self._scheduler.kv_cache_manager.coordinator.single_type_managers
        self.unserved_group = None

    def _counted_step(self, *arguments, **more):
        step = self._schedule(*arguments, **more)
        copies = step.kv_cache_block_copies or []
        self.counts.update(tokens=step.total_num_scheduled_tokens, copies=len(copies))
        self.counts.update(preemptions=len(step.preempted_req_ids))
        if self.unserved_group is not None:
            lost = {block for new in step.scheduled_new_reqs for block in new.block_ids[self.unserved_group]}
            step.kv_cache_block_copies = [copy for copy in copies if copy.dst_block_id not in lost]
        return step

    def run(self, prompts, tokens=1, blocks=None, **params):
        """Every logprob of each prompt's next tokens, from an empty cache that has room for this many blocks."""
        assert self._llm.reset_prefix_cache()
        self.counts = Counter()
        withheld = self._pool.get_new_blocks(self._pool.get_num_free_blocks() - blocks) if blocks else []
        params = SamplingParams(max_tokens=tokens, temperature=0, logprobs=-1, ignore_eos=True, **params)
        for n, prompt in enumerate(prompts):
            self._llm.add_request(str(n), {"prompt_token_ids": prompt}, params)
        answers = {}
        while self._llm.has_unfinished_requests():
            answers |= {int(output.request_id): output.outputs[0].logprobs for output in self._llm.step()}
        self._pool.free_blocks(withheld)
        rows = [answers[n] for n in range(len(prompts))]
        return torch.tensor([[[step[token].logprob for token in range(_VOCABULARY)] for step in row] for row in rows])


def _one_too_many(entries, text):
    shared, blocks = sources.nearest(entries, text)
    return shared + (0 < shared < len(text) // sources.TOKEN_BYTES), blocks


def compare(family, folder):
    prompts = _prompts()
    model = _save(family, folder)
    engine = _Engine(folder)
    right = engine.run(prompts, tokens=4, skip_reading_prefix_cache=True)

    def shared(tokens=1, blocks=None):
        error = engine.run(prompts, tokens, blocks, extra_args=dict(MARK)) - right[:, :tokens]
        return {"error": error.abs().max().item(), **engine.counts}

    sizes = [manager.block_size for manager in engine.managers]
    report = {
        "block sizes": sorted(sizes),
        "least effect": _least_effect(model, prompts[-1]),
        "roomy": shared(),
        "cramped": shared(tokens=4, blocks=sum(_CONTEXT // size for size in sizes)),
    }
    with mock.patch.object(groups, "nearest", _one_too_many):
        report["sabotaged"] = [shared()["error"]]
    # A block that is not copied must not have the right contents by chance, so each run has other prompts before it.
    for group in range(len(sizes)):
        engine.run([prompt[::-1] for prompt in prompts])
        engine.unserved_group = group
        report["sabotaged"].append(shared()["error"])
    return report


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        print(json.dumps(compare(sys.argv[1], folder)))
