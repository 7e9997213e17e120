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
from headrace.workers.engines.vllm.label_tree import LabelTree
from headrace.workers.engines.vllm.limits import end_tokens
from headrace.workers.engines.vllm.logprobs_lock import Apart

# The kinds of request that `Apart` is told of.
_LISTED_TOKENS = "listed tokens"
_LIKELIEST_TOKENS = "likeliest tokens"

_REASONED = (
    "The model reasons before it answers, so the prompt alone does not give a label's probability. "
    'Turn that off, as with params.chat_template_kwargs = {"enable_thinking": false}, or leave out confidence.'
)


class Weigher:
    """One for an engine."""

    def __init__(self, llm: Any, apart: Apart) -> None:
        self.tree_of = lru_cache(16)(self._tree)
        # If not, a request's own sampling settings would change its log-probabilities.
        self.is_raw = llm.model_config.logprobs_mode.startswith("raw")
        self._llm = llm
        self._apart = apart
        # One row may have hundreds of forks.
        self._room = asyncio.Semaphore(2 * llm.vllm_config.scheduler_config.max_num_seqs)

    def _tree(self, labels: tuple[str, ...]) -> LabelTree:
        encode = partial(self._llm.renderer.tokenizer.encode, add_special_tokens=False)
        return LabelTree(labels, encode, end_tokens(self._llm))

    async def step(self, prompt: Body, params: Any, adapter: Any) -> Any:
        """The output of a request that writes one token, and lists some."""
        async with self._room, self._apart.as_kind(_LISTED_TOKENS):
            outputs = self._llm.generate(prompt, params, f"weigh-{secrets.token_hex(8)}", lora_request=adapter)
            (output,) = [output async for output in outputs]
        return output


class Weighing:
    """One for a row. `prompt` is what the engine is given for it."""

    def __init__(self, weigher: Weigher, body: Body, prompt: Body, adapter: Any) -> None:
        self._weigher = weigher
        self._body = body
        self._labels = tuple(body["structured_outputs"]["choice"])
        self._tree = weigher.tree_of(self._labels)
        self._prompt = prompt
        self._adapter = adapter
        self._known: dict[tuple[int, ...], dict[int, float]] = {}
        self._requests = 0

    async def along_with(self, begun: tuple[int, ...], params: Any) -> Any:
        """Run a step of the answer, if it can serve a fork too. Returns its output, or None."""
        tokens = self._tree.tokens_after(begun)
        if not (self._weigher.is_raw and 0 < len(tokens) <= MAX_LOGPROB_TOKEN_IDS):
            return None
        params.logprob_token_ids = tokens
        return await self._step(begun, params)

    async def add_to(self, reply: Reply) -> Reply:
        parsed = msgspec.json.decode(reply.body)
        choices = parsed["choices"]
        if any(OF_CHAT["reasoning"].of(parsed, choice) for choice in choices):
            raise BadRow(_REASONED, param="confidence")
        answers = [choice["message"]["content"] for choice in choices]
        wants_all = self._body[confidence.FIELD] == confidence.EVERY_LABEL
        scores = await self._tree.weigh(self._labels if wants_all else answers, self._ask)
        for choice, answer in zip(choices, answers, strict=True):
            choice["confidence"] = scores.get(answer)
            if wants_all:
                choice["scores"] = scores
        # Each request writes a token.
        parsed["usage"]["completion_tokens"] += self._requests
        parsed["usage"]["total_tokens"] += self._requests
        return Reply(200, msgspec.json.encode(parsed))

    async def _ask(self, begun: tuple[int, ...], tokens: list[int]) -> dict[int, float]:
        if begun in self._known:
            return self._known[begun]
        for start in range(0, len(tokens), MAX_LOGPROB_TOKEN_IDS):
            params = SamplingParams(
                max_tokens=1,
                temperature=0,
                logprob_token_ids=tokens[start : start + MAX_LOGPROB_TOKEN_IDS],
                detokenize=False,
                output_kind=RequestOutputKind.FINAL_ONLY,
                extra_args=self._body.get("vllm_xargs"),
                skip_clone=True,
            )
            self._requests += 1
            await self._step(begun, params)
        return self._known[begun]

    async def _step(self, begun: tuple[int, ...], params: Any) -> Any:
        prompt = self._prompt | {"prompt_token_ids": [*self._prompt["prompt_token_ids"], *begun]}
        output = await self._weigher.step(prompt, params, self._adapter)
        (found,) = output.outputs[0].logprobs
        self._known.setdefault(begun, {}).update((token, found[token].logprob) for token in params.logprob_token_ids)
        return output


def kind_of(body: Body) -> str | None:
    """Which log-probabilities a request asks for."""
    if body.get("logprob_token_ids"):
        return _LISTED_TOKENS
    # A completion's `logprobs` is a count.
    likeliest = body.get("top_logprobs") or body.get("logprobs") or body.get("use_beam_search")
    return _LIKELIEST_TOKENS if likeliest else None
