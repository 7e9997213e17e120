"""Limits of vLLM's GPU model runner that its front end does not check. A row past one would kill the core."""

import sys

from headrace.base.errors import BadRow
from headrace.workers.engines.vllm.compat import AsyncLLM, OpenAIBaseModel, SamplingParams, envs, sampler_limits


class Limits:
    def __init__(self, llm: AsyncLLM) -> None:
        self._llm = llm
        self._most = sampler_limits(llm)
        self._ends = end_tokens(llm) if self._most else set()
        self.allowed_tokens = self._most.allowed_tokens if self._most else sys.maxsize

    def check(self, request: OpenAIBaseModel) -> None:
        if not self._most:
            return
        # `vars` leaves out the extra fields that an endpoint keeps but ignores.
        fields = vars(request)
        _within(self._most.allowed_tokens, "allowed_token_ids", len(fields.get("allowed_token_ids") or ()))
        _within(self._most.biased_tokens, "logit_bias", len(fields.get("logit_bias") or ()))
        if fields.get("min_tokens"):
            own = set(fields.get("stop_token_ids") or ()) - self._ends
            _within(self._most.stop_tokens - len(self._ends), "stop_token_ids", len(own), " together with min_tokens")
        if fields.get("bad_words"):
            params = SamplingParams(bad_words=fields["bad_words"])
            params.update_from_tokenizer(self._llm.renderer.tokenizer)
            _within(envs.VLLM_MAX_BAD_WORDS_TOTAL_TOKENS, "bad_words", sum(map(len, params.bad_words_token_ids)))


def end_tokens(llm: AsyncLLM) -> set[int]:
    """The tokens that end any answer of the model's."""
    plain = SamplingParams()
    plain.update_from_generation_config(llm.input_processor.generation_config_fields, llm.renderer.get_eos_token_id())
    return set(plain.all_stop_token_ids)


def _within(limit: int, field: str, count: int, when: str = "") -> None:
    if count > limit:
        raise BadRow(f"{field} has {count:,} tokens, and this engine takes at most {limit:,}{when}.", param=field)
