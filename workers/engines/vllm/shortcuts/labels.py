"""The shortcut for a chat row that has `choices`, which answers in as few steps as it can.

A grammar would write the whole label and then its end. Here the row is one of vLLM's streaming-input
sessions: each turn samples one of the tokens that are allowed, until one label is left. A row that
takes the likeliest whole label needs no session, only a step at each fork that may lead to that label.
"""

from contextlib import suppress
from functools import lru_cache, partial

import msgspec
import xgrammar

from headrace.jobs.endpoints import BY_PATH, CHAT, Body, confidence, opening, thinking
from headrace.jobs.records import Reply
from headrace.workers.engines import openings
from headrace.workers.engines.protocol import Unsuitable, rule_out
from headrace.workers.engines.vllm import compat, loops
from headrace.workers.engines.vllm.compat import RequestOutput
from headrace.workers.engines.vllm.forks import Forks
from headrace.workers.engines.vllm.label_scoring import takes_likeliest
from headrace.workers.engines.vllm.label_tree import LabelTree
from headrace.workers.engines.vllm.serving import Serving, as_input
from headrace.workers.engines.vllm.shortcuts.label_grammar import LabelGrammar, Vocabulary
from headrace.workers.engines.vllm.shortcuts.prompts import TEMPLATE_FIELDS, ChatPrompts
from headrace.workers.engines.vllm.shortcuts.replies import Replies, Written
from headrace.workers.engines.vllm.shortcuts.sampling import Sampling
from headrace.workers.engines.vllm.shortcuts.session_budget import SessionBudget
from headrace.workers.engines.vllm.shortcuts.sessions import NextTurn, Sampler, token_of

# Any model has a clear favourite in these, so rounding decides nothing. The second has several turns.
_PROBES = {
    "What is the capital of France? Answer in one word.": ["Berlin", "Paris", "Madrid"],
    "Repeat these words exactly: Green pears": ["Red cherries", "Green apples", "Green pears"],
}
_PROBE_OPENING = opening.Opening('The answer is "', '".')
# The most that two scores may differ. Half-precision arithmetic differs by less.
_SCORE_TOLERANCE = 0.1
# Any other field (samples, seeds, penalties, logprobs, tools) acts across steps, and is left to the grammar.
STEPWISE_FIELDS = {"model", "messages", "max_tokens", "max_completion_tokens", *TEMPLATE_FIELDS}
STEPWISE_FIELDS |= {"temperature", "top_p", "top_k", "min_p", "vllm_xargs", confidence.FIELD, loops.FIELD}
_FIELDS = {*STEPWISE_FIELDS, "structured_outputs", "guided_choice", opening.FIELD}


class Labels:
    def __init__(self, serving: Serving) -> None:
        _check_suits(serving.llm.vllm_config)
        self._serving = serving
        self._prompts: ChatPrompts | None = None
        with suppress(Unsuitable):
            self._prompts = ChatPrompts(serving)
        self.sampling = Sampling(serving, CHAT)
        self.replies = Replies(serving, CHAT)
        self.sessions = SessionBudget(serving.llm)
        self._grammar_of = lru_cache(16)(partial(LabelGrammar, vocabulary=_vocabulary(serving)))
        # This is decided up front, since a sampled row that gave up midway and began again would be biased.
        self._takes = lru_cache(16)(lambda labels: self._grammar_of(labels).fits_options(serving.limits.allowed_tokens))

    def probes(self) -> list[Body]:
        asked = {"model": self._serving.name, "temperature": 0, "max_tokens": 32, thinking.FIELD: False}
        first, last = (
            {**asked, "messages": [{"role": "user", "content": question}], "structured_outputs": {"choice": labels}}
            for question, labels in _PROBES.items()
        )
        return [first | {confidence.FIELD: confidence.EVERY_LABEL}, first | {opening.FIELD: _PROBE_OPENING}, last]

    def agrees(self, quick: Body, usual: Body) -> bool:
        ours, theirs = (list(reply["choices"][0].get("scores", {}).values()) for reply in (quick, usual))
        scores_agree = all(abs(one - other) < _SCORE_TOLERANCE for one, other in zip(ours, theirs, strict=True))
        return scores_agree and BY_PATH[CHAT].samples(quick) == BY_PATH[CHAT].samples(usual)

    async def answer(self, body: Body) -> Reply | None:
        chats, words = self._serving.chats, opening.opening_of(body)
        asked = openings.wrapped(body, words.rest()) if words else body
        labels = _plain_choices(asked)
        if not labels or not chats.is_direct(body) or (words and chats.thinks(body)) or not self._takes(labels):
            return None
        grammar = self._grammar_of(labels)
        unconstrained = asked | {"structured_outputs": None, "guided_choice": None}
        wants_scores = unconstrained.pop(confidence.FIELD, None)
        unconstrained.pop(opening.FIELD, None)
        settings = self.sampling.settings(unconstrained)
        prompt = settings and await self.prompt(unconstrained)
        if not settings or not prompt:
            return None
        prompt = prompt + chats.opening_tokens(body)
        if grammar.tokens_needed(prompt) > self._serving.context:
            return None
        cap = self.sampling.cap(settings, prompt)
        # vLLM's grammar would cut off a label that is too long, and this shortcut would return it whole.
        if not grammar.fits_cap(cap):
            return None
        forks, request_id = self._serving.forks(body, as_input(prompt)), self.replies.new_id()
        if takes_likeliest(body):
            label = await self._serving.labels.likeliest(body, forks)
            sample, first = Written(label, 0, "stop"), forks.first_output
        else:
            params = self.sampling.params(settings, 1)
            answer = _Answer(grammar, cap)
            sampler = Sampler(self._serving, params, request_id, body["model"])
            scored = self._serving.labels.tree_of(body) if wants_scores else None
            await self._sample(sampler, prompt, answer, forks, scored)
            text = words.rest().label_in(answer.text) if words else answer.text
            sample, first = Written(text, answer.written, "stop" if answer.label else "length"), answer.first_output
        reply = self.replies.fill(request_id, body["model"], [sample], *prompt_usage(len(prompt), first))
        if wants_scores:
            await self._serving.labels.add_scores(reply, body, forks)
        forks.count_in(reply["usage"])
        return Reply(200, msgspec.json.encode(reply))

    async def prompt(self, body: Body) -> list[int] | None:
        quick = await self._prompts.tokens(body) if self._prompts else None
        return quick or await self._serving.prompt(CHAT, body)

    async def _sample(
        self, sampler: Sampler, prompt: list[int], answer: "_Answer", forks: Forks, scored: LabelTree | None
    ) -> None:
        first = NextTurn(list(prompt), answer.turn.options)
        if answer.turn.last:
            output = scored and await forks.sample(scored.tokens_after(()), sampler.allowing(first.allowed))
            answer.take(output or await sampler.take_only_turn(first))
        elif answer.label is None:
            async with self.sessions.reserve(answer.grammar.tokens_needed(prompt)):
                await sampler.take_turns(first, answer.take)


def prompt_usage(read: int, first: RequestOutput | None) -> tuple[int, int, int]:
    """The prompt's tokens that were read, found in the cache, and stored there, going by a row's first step."""
    if first is None:
        return 0, 0, 0
    # The start of the answer may follow the prompt, and be cached too.
    cached = min(first.num_cached_tokens or 0, read)
    return read, cached, min(first.num_cache_creation_tokens or 0, read - cached)


class _Answer:
    """One row's answer so far. An answer that ends with no `label` ran into its token cap."""

    def __init__(self, grammar: LabelGrammar, cap: int) -> None:
        self.turn = grammar.after(b"")
        self.label = self.turn.label
        self.written = 0
        self.first_output: RequestOutput | None = None
        self.grammar = grammar
        self._cap = cap

    @property
    def text(self) -> str:
        return self.label or self.turn.text.decode("utf-8", "replace")

    @property
    def ended(self) -> bool:
        return self.label is not None or self.written >= self._cap

    def take(self, output: RequestOutput) -> NextTurn | None:
        """Move past a turn's token, and return the next turn, if there is one."""
        token = token_of(output)
        self.first_output = self.first_output or output
        self.written += 1
        text = self.turn.options[token]
        if text is None:
            self.label = self.turn.text.decode()
        else:
            self.turn = self.grammar.after(text)
            self.label = self.turn.label
        return None if self.ended else NextTurn([token], self.turn.options)


def _check_suits(config: compat.VllmConfig) -> None:
    reasons = {
        "The engine decodes speculatively.": config.speculative_config,
        "The engine is data-parallel.": config.parallel_config.data_parallel_size > 1,
    }
    rule_out(reasons)


def _vocabulary(serving: Serving) -> Vocabulary:
    tokenizer = serving.tokenizer
    try:
        info = _as_grammars_read(tokenizer, serving.llm.model_config.get_vocab_size())
    except (ValueError, AttributeError):
        raise Unsuitable("The model's tokenizer is neither Hugging Face's nor Mistral's.") from None
    special = {*info.special_token_ids, *info.stop_token_ids, *tokenizer.all_special_ids}
    pieces = {token: piece for token, piece in enumerate(info.decoded_vocab) if token not in special}
    return Vocabulary(pieces, tokenizer.eos_token_id, partial(tokenizer.encode, add_special_tokens=False))


def _as_grammars_read(tokenizer: compat.TokenizerLike, size: int) -> xgrammar.TokenizerInfo:
    if not compat.is_mistral_tokenizer(tokenizer):
        return xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=size)
    kind = xgrammar.VocabType.RAW if tokenizer.is_tekken else xgrammar.VocabType.BYTE_FALLBACK
    return xgrammar.TokenizerInfo(tokenizer.vocab, kind, stop_token_ids=[tokenizer.eos_token_id])


def _plain_choices(body: Body) -> tuple[str, ...] | None:
    """A chat request's labels, if they are all that it constrains."""
    constraint = body.get("structured_outputs")
    if not isinstance(constraint, dict) or constraint.keys() != {"choice"} or not _FIELDS.issuperset(body):
        return None
    labels = constraint["choice"]
    usable = isinstance(labels, list) and labels and all(isinstance(label, str) and label for label in labels)
    return tuple(labels) if usable else None
