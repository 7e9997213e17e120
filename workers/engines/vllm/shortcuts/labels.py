"""The shortcut for a chat row that has `choices`. It connects the label decoder to vLLM."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import xgrammar

from headrace.jobs.endpoints import BY_PATH, CHAT, Body, confidence
from headrace.jobs.records import Reply
from headrace.workers.engines.protocol import Unsuitable, rule_out
from headrace.workers.engines.vllm import compat
from headrace.workers.engines.vllm.compat import Outputs, RequestOutputKind, SamplingParams, StreamingInput
from headrace.workers.engines.vllm.label_scoring import RowScorer
from headrace.workers.engines.vllm.serving import Serving, as_input
from headrace.workers.engines.vllm.shortcuts.label_decoding import Answer, LabelDecoder, plain_choices
from headrace.workers.engines.vllm.shortcuts.label_grammar import Vocabulary
from headrace.workers.engines.vllm.shortcuts.prompts import ChatPrompts
from headrace.workers.engines.vllm.shortcuts.replies import Replies, Written
from headrace.workers.engines.vllm.shortcuts.sampling import Sampling

# Any model has a clear favourite in these, so rounding decides nothing. The second has several turns and forced text.
_PROBES = {
    "What is the capital of France? Answer in one word.": ["Berlin", "Paris", "Madrid"],
    "Repeat these words exactly: Green and sweet pears": [
        "Red and sour cherries",
        "Green and sweet apples",
        "Green and sweet pears",
    ],
}
# The most that two scores may differ. Half-precision arithmetic differs by less.
_SCORE_TOLERANCE = 0.1


class Labels:
    def __init__(self, serving: Serving) -> None:
        _check_suits(serving.llm.vllm_config)
        self._serving = serving
        self._prompts: ChatPrompts | None = None
        with suppress(Unsuitable):
            self._prompts = ChatPrompts(serving)
        self._sampling = Sampling(serving, CHAT)
        self._replies = Replies(serving, CHAT)
        cache = serving.llm.vllm_config.cache_config
        vocabulary, most_options = _vocabulary(serving), serving.limits.allowed_tokens
        self._decoder = LabelDecoder(vocabulary, cache.kv_cache_size_tokens, cache.block_size, most_options)

    def probes(self) -> list[Body]:
        asked = {"model": self._serving.name, "temperature": 0, "max_tokens": 32}
        first, *others = (
            {**asked, "messages": [{"role": "user", "content": question}], "structured_outputs": {"choice": labels}}
            for question, labels in _PROBES.items()
        )
        return [first | {confidence.FIELD: confidence.EVERY_LABEL}, *others]

    def agrees(self, quick: Body, usual: Body) -> bool:
        ours, theirs = (list(reply["choices"][0].get("scores", {}).values()) for reply in (quick, usual))
        scores_agree = all(abs(one - other) < _SCORE_TOLERANCE for one, other in zip(ours, theirs, strict=True))
        return scores_agree and BY_PATH[CHAT].samples(quick) == BY_PATH[CHAT].samples(usual)

    async def answer(self, body: Body) -> Reply | None:
        labels = plain_choices(body)
        if not labels or not self._decoder.takes(labels):
            return None
        grammar = self._decoder.grammar_of(labels)
        unconstrained = body | {"structured_outputs": None, "guided_choice": None}
        wants_scores = unconstrained.pop(confidence.FIELD, None)
        settings = self._sampling.settings(unconstrained)
        prompt = settings and await self._prompt(unconstrained)
        if not settings or not prompt or grammar.tokens_needed(prompt) > self._serving.context:
            return None
        cap = self._sampling.cap(settings, prompt)
        # vLLM's grammar would cut off a label that is too long, and the decoder would return it whole.
        if not grammar.fits_cap(cap):
            return None
        scorer = self._serving.row_scorer(body, as_input(prompt)) if wants_scores else None
        params = self._sampling.params(settings, 1)
        sampler = _Sampler(self._serving, params, self._replies.new_id(), body["model"], len(prompt), scorer)
        answer = await self._decoder.decode(grammar, prompt, sampler, cap)
        reply = self._reply(sampler, answer)
        return await scorer.add_to(reply) if scorer else reply

    async def _prompt(self, body: Body) -> list[int] | None:
        quick = await self._prompts.tokens(body) if self._prompts else None
        return quick or await self._serving.prompt(CHAT, body)

    def _reply(self, sampler: "_Sampler", answer: Answer) -> Reply:
        sample = Written(answer.text, answer.written, "stop" if answer.label else "length")
        first, read = answer.first_output, sampler.prompt_length
        if first is None:
            return self._replies.write(sampler.request_id, sampler.model, [sample], 0, 0, 0)
        # Forced tokens follow the prompt, and may be cached too.
        cached = min(first.num_cached_tokens or 0, read)
        stored = min(first.num_cache_creation_tokens or 0, read - cached)
        return self._replies.write(sampler.request_id, sampler.model, [sample], read, cached, stored)


@dataclass
class _Sampler:
    serving: Serving
    params: SamplingParams
    request_id: str
    model: str
    prompt_length: int
    scorer: RowScorer | None

    async def once(self, prompt: list[int], allowed: list[int]) -> compat.RequestOutput:
        prefix = tuple(prompt[self.prompt_length :])
        output = self.scorer and await self.scorer.sample_at_fork(prefix, self._allowing(allowed))
        if not output:
            outputs = self.serving.generate(as_input(prompt), self._allowing(allowed), self.request_id, self.model)
            (output,) = [output async for output in outputs]
        return output

    def session(self, turns: AsyncIterator[tuple[list[int], list[int]]]) -> Outputs:
        inputs = (StreamingInput(as_input(tokens), self._allowing(allowed)) async for tokens, allowed in turns)
        return self.serving.generate(inputs, self._allowing(None), self.request_id, self.model)

    def _allowing(self, tokens: list[int] | None) -> SamplingParams:
        params = self.params.clone()
        params.allowed_token_ids = tokens
        params.output_kind = RequestOutputKind.DELTA
        return params


def _check_suits(config: compat.VllmConfig) -> None:
    reasons = {
        "The model reasons before it answers.": config.structured_outputs_config.reasoning_parser,
        "The engine decodes speculatively.": config.speculative_config,
        "The model's cache is not plain attention's.": config.model_config.is_hybrid,
        "The engine is data-parallel.": config.parallel_config.data_parallel_size > 1,
        "The cache's size in tokens is unknown.": not config.cache_config.kv_cache_size_tokens,
    }
    rule_out(reasons)


def _vocabulary(serving: Serving) -> Vocabulary:
    tokenizer = serving.tokenizer
    try:
        # vLLM's grammars read the vocabulary in the same way.
        info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=serving.llm.model_config.get_vocab_size())
    except (ValueError, AttributeError):
        raise Unsuitable("The model's tokenizer is not one of Hugging Face's.") from None
    special = {*info.special_token_ids, *info.stop_token_ids, *tokenizer.all_special_ids}
    pieces = {token: piece for token, piece in enumerate(info.decoded_vocab) if token not in special}
    return Vocabulary(pieces, tokenizer.eos_token_id, partial(tokenizer.encode, add_special_tokens=False))
