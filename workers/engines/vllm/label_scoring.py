"""Adds `confidence` and `scores` to a reply, by asking the model for the next token at each fork among the labels."""

import asyncio
import secrets
from functools import lru_cache, partial

import msgspec

from headrace.jobs.endpoints import Body, confidence
from headrace.jobs.records import Reply
from headrace.workers.engines.vllm import compat
from headrace.workers.engines.vllm.compat import MAX_LOGPROB_TOKEN_IDS, RequestOutput, SamplingParams
from headrace.workers.engines.vllm.label_tree import LabelTree, Tokens
from headrace.workers.engines.vllm.limits import end_tokens
from headrace.workers.engines.vllm.logprobs_lock import LISTED, LogprobsLock


class LabelScorer:
    """What the rows of one engine share."""

    def __init__(self, llm: compat.AsyncLLM, lock: LogprobsLock) -> None:
        self.tree_of = lru_cache(16)(self._tree)
        # Unless logprobs are raw, a request's own sampling settings change them.
        self.has_raw_logprobs = llm.model_config.logprobs_mode.startswith("raw")
        self._llm = llm
        self._lock = lock
        # One row may have hundreds of forks.
        self._slots = asyncio.Semaphore(2 * llm.vllm_config.scheduler_config.max_num_seqs)

    def _tree(self, labels: tuple[str, ...]) -> LabelTree:
        encode = partial(self._llm.renderer.tokenizer.encode, add_special_tokens=False)
        return LabelTree(labels, encode, end_tokens(self._llm))

    async def step(self, prompt: Body, params: SamplingParams, adapter: compat.LoRARequest | None) -> RequestOutput:
        """Run a request that writes one token, and asks for the logprobs of listed tokens."""
        async with self._slots, self._lock.held_for(LISTED):
            outputs = self._llm.generate(prompt, params, f"labels-{secrets.token_hex(8)}", lora_request=adapter)
            (output,) = [output async for output in outputs]
        return output


class RowScorer:
    def __init__(self, scorer: LabelScorer, body: Body, prompt: Body, adapter: compat.LoRARequest | None) -> None:
        """`prompt` is the engine's input for the row."""
        self._scorer = scorer
        self._body = body
        self._labels = tuple(body["structured_outputs"]["choice"])
        self._tree = scorer.tree_of(self._labels)
        self._prompt = prompt
        self._adapter = adapter
        self._logprobs: dict[Tokens, dict[int, float]] = {}
        self._requests = 0

    async def sample_at_fork(self, prefix: Tokens, params: SamplingParams) -> RequestOutput | None:
        """Sample the answer's next token and score the fork after `prefix` in one request, if one can do both."""
        tokens = self._tree.tokens_after(prefix)
        if not (self._scorer.has_raw_logprobs and 0 < len(tokens) <= MAX_LOGPROB_TOKEN_IDS):
            return None
        params.logprob_token_ids = tokens
        return await self._step(prefix, params)

    async def add_to(self, reply: Reply) -> Reply:
        parsed = msgspec.json.decode(reply.body)
        choices = parsed["choices"]
        answers = [choice["message"]["content"] for choice in choices]
        wants_all = self._body[confidence.FIELD] == confidence.EVERY_LABEL
        scores = await self._tree.score(self._labels if wants_all else answers, self._ask)
        for choice, answer in zip(choices, answers, strict=True):
            choice["confidence"] = scores.get(answer)
            if wants_all:
                choice["scores"] = scores
        # Each scoring request wrote one token.
        parsed["usage"]["completion_tokens"] += self._requests
        parsed["usage"]["total_tokens"] += self._requests
        return Reply(200, msgspec.json.encode(parsed))

    async def _ask(self, prefix: Tokens, tokens: list[int]) -> dict[int, float]:
        if prefix in self._logprobs:
            return self._logprobs[prefix]
        for start in range(0, len(tokens), MAX_LOGPROB_TOKEN_IDS):
            params = SamplingParams(
                max_tokens=1,
                temperature=0,
                logprob_token_ids=tokens[start : start + MAX_LOGPROB_TOKEN_IDS],
                detokenize=False,
                output_kind=compat.RequestOutputKind.FINAL_ONLY,
                extra_args=self._body.get("vllm_xargs"),
                skip_clone=True,
            )
            self._requests += 1
            await self._step(prefix, params)
        return self._logprobs[prefix]

    async def _step(self, prefix: Tokens, params: SamplingParams) -> RequestOutput:
        prompt = self._prompt | {"prompt_token_ids": [*self._prompt["prompt_token_ids"], *prefix]}
        output = await self._scorer.step(prompt, params, self._adapter)
        (found,) = output.outputs[0].logprobs
        known = self._logprobs.setdefault(prefix, {})
        known.update((token, found[token].logprob) for token in params.logprob_token_ids)
        return output
