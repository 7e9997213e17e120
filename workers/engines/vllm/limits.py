"""Limits of vLLM's GPU model runner that its front end lets through. A row past one would kill the core."""

import sys
from typing import Any

from vllm import SamplingParams, envs

from headrace.base.errors import BadRow


class Limits:
    def __init__(self, llm: Any) -> None:
        self.allowed_tokens = sys.maxsize
        self._llm = llm
        self._apply = not has_old_runner(llm) and llm.model_config.runner_type == "generate"
        if self._apply:
            self._read()

    def _read(self) -> None:
        from vllm.v1.worker.gpu.sample import logit_bias

        self.allowed_tokens = logit_bias.MAX_NUM_ALLOWED_TOKEN_IDS
        self._biased_tokens = logit_bias.MAX_NUM_LOGIT_BIAS_TOKENS
        self._stop_tokens = logit_bias.MAX_NUM_STOP_TOKEN_IDS
        self._ends = end_tokens(self._llm)

    def check(self, request: Any) -> None:
        if not self._apply:
            return
        # Not getattr: vLLM keeps a field that an endpoint lacks as an extra, and ignores it.
        fields = vars(request)
        _within(self.allowed_tokens, "allowed_token_ids", len(fields.get("allowed_token_ids") or ()))
        _within(self._biased_tokens, "logit_bias", len(fields.get("logit_bias") or ()))
        if fields.get("min_tokens"):
            own = set(fields.get("stop_token_ids") or ()) - self._ends
            _within(self._stop_tokens - len(self._ends), "stop_token_ids", len(own), " together with min_tokens")
        if words := fields.get("bad_words"):
            # From 0.35, this raises by itself.
            spelled = SamplingParams(bad_words=words)
            spelled.update_from_tokenizer(self._llm.renderer.tokenizer)
            _within(envs.VLLM_MAX_BAD_WORDS_TOTAL_TOKENS, "bad_words", sum(map(len, spelled.bad_words_token_ids)))


def has_old_runner(llm: Any) -> bool:
    """Before 0.34 there is also an older model runner, which has none of these limits."""
    return not getattr(llm.vllm_config, "use_v2_model_runner", True)


def end_tokens(llm: Any) -> set[int]:
    """Those that end any answer of the model's."""
    plain = SamplingParams()
    plain.update_from_generation_config(llm.input_processor.generation_config_fields, llm.renderer.get_eos_token_id())
    return set(plain.all_stop_token_ids)


def _within(limit: int, field: str, count: int, when: str = "") -> None:
    if count > limit:
        raise BadRow(f"{field} has {count:,} tokens, and this engine takes at most {limit:,}{when}.", param=field)
