"""The quick way to answer a chat row that has `choices`: gives the chooser vLLM's prompt, sampler and sessions."""

import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any

import xgrammar
from vllm.engine.protocol import StreamingInput
from vllm.sampling_params import RequestOutputKind

from headrace.jobs.endpoints import BY_PATH, CHAT, Body, confidence
from headrace.jobs.records import Reply
from headrace.workers.engines.protocol import Unsuitable
from headrace.workers.engines.vllm.label_scoring import Weighing
from headrace.workers.engines.vllm.serving import Serving, as_input
from headrace.workers.engines.vllm.shortcuts.label_decoding import Answer, Chooser, plain_choices
from headrace.workers.engines.vllm.shortcuts.label_grammar import Vocabulary
from headrace.workers.engines.vllm.shortcuts.prompts import ChatPrompts
from headrace.workers.engines.vllm.shortcuts.replies import ChatReplies, Written
from headrace.workers.engines.vllm.shortcuts.sampling import Sampling

# Any model has a clear favourite here, so rounding decides nothing. The second takes several turns, and forced text.
_PROBES = {
    "What is the capital of France? Answer in one word.": ["Berlin", "Paris", "Madrid"],
    "Repeat these words exactly: Green and sweet pears": [
        "Red and sour cherries",
        "Green and sweet apples",
        "Green and sweet pears",
    ],
}
# Half-precision arithmetic differs by less.
_SCORE_TOLERANCE = 0.1


class Labels:
    def __init__(self, serving: Serving) -> None:
        llm, config = serving.llm, serving.llm.vllm_config
        _check_suits(config)
        self._serving = serving
        self._prompts: ChatPrompts | None = None
        with suppress(Unsuitable):
            self._prompts = ChatPrompts(serving)
        self._sampling = Sampling(serving, CHAT)
        self._replies = ChatReplies(serving)
        cache = config.cache_config
        most_options = serving.limits.allowed_tokens
        self._chooser = Chooser(_vocabulary(llm), cache.kv_cache_size_tokens, cache.block_size, most_options)

    def probes(self) -> list[Body]:
        asked = {"model": self._serving.name, "temperature": 0, "max_tokens": 32}
        first, *others = (
            {**asked, "messages": [{"role": "user", "content": question}], "structured_outputs": {"choice": labels}}
            for question, labels in _PROBES.items()
        )
        return [first | {confidence.FIELD: confidence.EVERY_LABEL}, *others]

    def agrees(self, quick: Body, usual: Body) -> bool:
        ours, theirs = (list(reply["choices"][0].get("scores", {}).values()) for reply in (quick, usual))
        weighs_alike = all(abs(one - other) < _SCORE_TOLERANCE for one, other in zip(ours, theirs, strict=True))
        return weighs_alike and BY_PATH[CHAT].samples(quick) == BY_PATH[CHAT].samples(usual)

    async def answer(self, body: Body) -> Reply | None:
        labels = plain_choices(body)
        if not labels or not self._chooser.takes(labels):
            return None
        free = body | {"structured_outputs": None, "guided_choice": None}
        wants_weights = free.pop(confidence.FIELD, None)
        settings = self._sampling.settings(free)
        prompt = settings and await self._prompt(free)
        if not settings or not prompt or self._chooser.room_needed(labels, prompt) > self._serving.context:
            return None
        cap = self._sampling.cap(settings, prompt)
        if not self._chooser.are_within(labels, cap):
            return None
        weighing = self._serving.weighing(body, as_input(prompt)) if wants_weights else None
        sampler = _Sampler(self._serving, self._sampling.params(settings, 1), body["model"], len(prompt), weighing)
        answer = await self._chooser.choose(labels, prompt, sampler, cap)
        reply = self._reply(sampler, answer, len(prompt))
        return await weighing.add_to(reply) if weighing else reply

    async def _prompt(self, body: Body) -> list[int] | None:
        quick = await self._prompts.tokens(body) if self._prompts else None
        return quick or await self._serving.prompt(CHAT, body)

    def _reply(self, sampler: "_Sampler", answer: Answer, read: int) -> Reply:
        sample = Written(answer.text, answer.written, "stop" if answer.label else "length")
        first = answer.first_output
        if first is None:
            return self._replies.write(sampler.request_id, sampler.model, [sample], 0, 0, 0)
        # Forced tokens follow the prompt, and may be cached too.
        cached = min(first.num_cached_tokens or 0, read)
        stored = min(first.num_cache_creation_tokens or 0, read - cached)
        return self._replies.write(sampler.request_id, sampler.model, [sample], read, cached, stored)


class _Sampler:
    def __init__(self, serving: Serving, params: Any, model: str, read: int, weighing: Weighing | None) -> None:
        """`read` is the length of the row's prompt."""
        self._read = read
        self._weighing = weighing
        self.model = model
        self.request_id = ChatReplies.id_prefix + secrets.token_hex(8)
        self._serving = serving
        self._params = params

    def once(self, prompt: list[int], among: list[int]) -> Any:
        if self._weighing:
            return self._once_weighed(self._weighing, prompt, among)
        return self._once(prompt, among)

    def _once(self, prompt: list[int], among: list[int]) -> Any:
        return self._serving.generate(prompt, self._among(among), self.request_id, self.model)

    async def _once_weighed(self, weighing: Weighing, prompt: list[int], among: list[int]) -> AsyncIterator[Any]:
        if output := await weighing.along_with(tuple(prompt[self._read :]), self._among(among)):
            yield output
            return
        async for output in self._once(prompt, among):
            yield output

    def session(self, turns: AsyncIterator[tuple[list[int], list[int]]]) -> Any:
        inputs = (StreamingInput(as_input(tokens), self._among(among)) async for tokens, among in turns)
        return self._serving.llm.generate(
            inputs, self._among(None), self.request_id, lora_request=self._serving.adapter_of(self.model)
        )

    def _among(self, tokens: list[int] | None) -> Any:
        params = self._params.clone()
        params.allowed_token_ids = tokens
        params.output_kind = RequestOutputKind.DELTA
        return params


def _check_suits(config: Any) -> None:
    reasons = {
        "The model reasons before it answers.": config.structured_outputs_config.reasoning_parser,
        "The engine decodes speculatively.": config.speculative_config,
        "The model's cache is not plain attention's.": config.model_config.is_hybrid,
        "The engine is data-parallel.": config.parallel_config.data_parallel_size > 1,
        "The cache's size in tokens is unknown.": not config.cache_config.kv_cache_size_tokens,
    }
    for reason, holds in reasons.items():
        if holds:
            raise Unsuitable(reason)


def _vocabulary(llm: Any) -> Vocabulary:
    tokenizer = llm.renderer.tokenizer
    try:
        # The same reading of the vocabulary as vLLM's grammars have.
        info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=llm.model_config.get_vocab_size())
    except (ValueError, AttributeError):
        raise Unsuitable("The model's tokenizer is not one of Hugging Face's.") from None
    special = {*info.special_token_ids, *info.stop_token_ids, *tokenizer.all_special_ids}
    pieces = {token: piece for token, piece in enumerate(info.decoded_vocab) if token not in special}
    return Vocabulary(pieces, tokenizer.eos_token_id, partial(tokenizer.encode, add_special_tokens=False))
