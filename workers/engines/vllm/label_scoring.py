"""Finds a row's likeliest label, and adds `confidence` and `scores` to its reply."""

from functools import lru_cache

from headrace.jobs.endpoints import Body, confidence
from headrace.jobs.endpoints.opening import FIELD, Opening, opening_of
from headrace.workers.engines.vllm import compat
from headrace.workers.engines.vllm.forks import Forks
from headrace.workers.engines.vllm.label_tree import LabelTree
from headrace.workers.engines.vllm.limits import end_tokens

# These fields steer or describe each token as it is written.
_BY_TOKEN = (
    *("logit_bias", "allowed_token_ids", "bad_words", "presence_penalty", "frequency_penalty", "repetition_penalty"),
    *("logprobs", "return_token_ids", "use_beam_search"),
)


def takes_likeliest(body: Body) -> bool:
    """Whether a row gets the likeliest whole label. The likeliest first token may lead to several unlikely ones."""
    return FIELD in body and body.get("temperature") == 0 and not any(map(body.get, _BY_TOKEN))


class LabelScorer:
    def __init__(self, llm: compat.AsyncLLM) -> None:
        self._llm = llm
        self._trees = lru_cache(16)(self._tree)

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = self._llm.renderer.tokenizer.encode(text, add_special_tokens=False)
        return tokens

    def tree_of(self, body: Body) -> LabelTree:
        return self._trees(tuple(body["structured_outputs"]["choice"]), opening_of(body))

    def _tree(self, labels: tuple[str, ...], opening: Opening | None) -> LabelTree:
        if opening is None:
            return LabelTree(labels, self.encode, end_tokens(self._llm))
        # The model may write the closing words as one token, or a character at a time.
        closings = {opening.after, opening.after[0]}
        ends = {self._encode_after(opening.before + "a", closing)[0] for closing in closings}
        spellings = dict(opening.respelled)
        return LabelTree(labels, lambda label: self._encode_after(opening.before, spellings.get(label, label)), ends)

    def _encode_after(self, before: str, text: str) -> list[int]:
        """Some tokenizers add a space to a text that stands alone."""
        start, whole = self.encode(before), self.encode(before + text)
        return whole[len(start) :] if whole[: len(start)] == start else self.encode(text)

    async def likeliest(self, body: Body, forks: Forks) -> str:
        # A row that wants confidence needs the logprobs in any case.
        return await self.tree_of(body).likeliest(forks.ask, None if confidence.FIELD in body else forks.pick)

    async def add_scores(self, reply: Body, body: Body, forks: Forks) -> None:
        answers = [choice["message"]["content"] for choice in reply["choices"]]
        wants_all = body[confidence.FIELD] == confidence.EVERY_LABEL
        wanted = body["structured_outputs"]["choice"] if wants_all else answers
        scores = await self.tree_of(body).score(wanted, forks.ask)
        for choice, answer in zip(reply["choices"], answers, strict=True):
            choice["confidence"] = scores.get(answer)
            if wants_all:
                choice["scores"] = scores
