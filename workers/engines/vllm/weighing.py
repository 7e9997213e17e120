"""Adds `confidence` and `scores` to a reply, by asking the model for the next token at forks among the labels."""

import asyncio
import secrets
from functools import lru_cache, partial
from typing import Any

import msgspec
from vllm import SamplingParams
from vllm.sampling_params import MAX_LOGPROB_TOKEN_IDS, RequestOutputKind

from headrace.base.errors import BadRow
from headrace.jobs.endpoints import Body, confidence
from headrace.jobs.endpoints.extras import OF_CHAT
from headrace.jobs.records import Reply
from headrace.workers.engines.apart import Apart
from headrace.workers.engines.vllm.limits import end_tokens
from headrace.workers.engines.weighing import LabelTree

# The kinds of request that `Apart` is told of.
LISTED_TOKENS = "listed tokens"
LIKELIEST_TOKENS = "likeliest tokens"

_REASONED = (
    "The model reasons before it answers, so the prompt alone does not give a label's probability. "
    'Turn that off, as with params.chat_template_kwargs = {"enable_thinking": false}, or leave out confidence.'
)


class Weigher:
    def __init__(self, llm: Any, apart: Apart) -> None:
        self._llm = llm
        self._apart = apart
        self._trees = lru_cache(16)(self._tree)
        # One row may have hundreds of forks.
        self._room = asyncio.Semaphore(2 * llm.vllm_config.scheduler_config.max_num_seqs)

    def _tree(self, labels: tuple[str, ...]) -> LabelTree:
        encode = partial(self._llm.renderer.tokenizer.encode, add_special_tokens=False)
        return LabelTree(labels, encode, end_tokens(self._llm))

    async def weighed(self, body: Body, reply: Reply, prompt: Body, adapter: Any) -> Reply:
        """`prompt` is what the engine was given for this reply."""
        labels = tuple(body["structured_outputs"]["choice"])
        parsed = msgspec.json.decode(reply.body)
        choices = parsed["choices"]
        if any(OF_CHAT["reasoning"].of(parsed, choice) for choice in choices):
            raise BadRow(_REASONED, param="confidence")
        answers = [choice["message"]["content"] for choice in choices]
        wants_all = body[confidence.FIELD] == confidence.EVERY_LABEL
        asker = _Asker(self, prompt, adapter, body.get("vllm_xargs"))
        try:
            scores = await self._trees(labels).weigh(labels if wants_all else set(answers) & set(labels), asker.ask)
        except ExceptionGroup as faults:
            raise faults.exceptions[0] from None
        for choice, answer in zip(choices, answers, strict=True):
            choice["confidence"] = scores.get(answer)
            if wants_all:
                choice["scores"] = scores
        # Each request writes a token.
        parsed["usage"]["completion_tokens"] += asker.requests
        parsed["usage"]["total_tokens"] += asker.requests
        return Reply(200, msgspec.json.encode(parsed))

    async def logprobs(self, prompt: Body, params: Any, adapter: Any) -> dict[int, float]:
        async with self._room, self._apart.as_kind(LISTED_TOKENS):
            outputs = self._llm.generate(prompt, params, f"weigh-{secrets.token_hex(8)}", lora_request=adapter)
            (output,) = [output async for output in outputs]
        (found,) = output.outputs[0].logprobs
        return {token: found[token].logprob for token in params.logprob_token_ids}


class _Asker:
    """For one row."""

    def __init__(self, weigher: Weigher, prompt: Body, adapter: Any, extra_args: Body | None) -> None:
        self.requests = 0
        self._weigher = weigher
        self._prompt = prompt
        self._adapter = adapter
        self._extra_args = extra_args

    async def ask(self, begun: tuple[int, ...], tokens: list[int]) -> dict[int, float]:
        prompt = self._prompt | {"prompt_token_ids": [*self._prompt["prompt_token_ids"], *begun]}
        found: dict[int, float] = {}
        for start in range(0, len(tokens), MAX_LOGPROB_TOKEN_IDS):
            params = SamplingParams(
                max_tokens=1,
                temperature=0,
                logprob_token_ids=tokens[start : start + MAX_LOGPROB_TOKEN_IDS],
                detokenize=False,
                output_kind=RequestOutputKind.FINAL_ONLY,
                extra_args=self._extra_args,
                skip_clone=True,
            )
            self.requests += 1
            found |= await self._weigher.logprobs(prompt, params, self._adapter)
        return found


def kind_of(body: Body) -> str | None:
    """Which log-probabilities a request asks for."""
    if body.get("logprob_token_ids"):
        return LISTED_TOKENS
    # A completion's `logprobs` is a count.
    likeliest = body.get("top_logprobs") or body.get("logprobs") or body.get("use_beam_search")
    return LIKELIEST_TOKENS if likeliest else None
