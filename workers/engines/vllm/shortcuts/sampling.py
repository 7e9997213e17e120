"""Has vLLM check a row's settings and make its sampling parameters, once for all the rows that share them."""

from functools import lru_cache

import msgspec

from headrace.jobs.endpoints import BY_PATH, Body, filling, guided
from headrace.workers.engines.vllm import loops
from headrace.workers.engines.vllm.compat import OpenAIBaseModel, SamplingParams, get_max_tokens, verify_once
from headrace.workers.engines.vllm.serving import Serving
from headrace.workers.engines.vllm.shortcuts.prompts import TEMPLATE_FIELDS

# Any other field changes the prompt or the reply's shape, and is left to the serving classes.
_FIELDS = {
    *("model", "user", "vllm_xargs", "n", "seed", "max_tokens", "max_completion_tokens"),
    *("temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty"),
    *("min_tokens", "ignore_eos", "stop", "stop_token_ids", "logit_bias", "allowed_token_ids", "bad_words"),
    *("response_format", "structured_outputs", loops.FIELD, filling.FIELD, *guided.SUCCESSORS, *TEMPLATE_FIELDS),
}
# Clients often set these fields to false, which changes nothing.
_SWITCHES = {"stream", "logprobs", "store", "echo"}
_MOST_BYTES = 64 * 2**10
_CACHE_SIZE = 512


class Sampling:
    def __init__(self, serving: Serving, endpoint: str) -> None:
        self._serving = serving
        self._endpoint = BY_PATH[endpoint]
        self._handler = getattr(serving.state, self._endpoint.route.holder)
        self._request = lru_cache(_CACHE_SIZE)(self._make_request)
        # Rows share the parameters that this returns, so clone them before any change.
        self.params = lru_cache(_CACHE_SIZE)(self._make_params)

    def settings(self, body: Body) -> bytes | None:
        """All of a request but its prompt, as JSON, or None if the request is not plain."""
        rest = body.copy()
        rest.pop(self._endpoint.prompt_field, None)
        # The test is by identity, since a completion's `logprobs: 0` does ask for logprobs.
        if any(name not in _SWITCHES or rest[name] is not False for name in rest.keys() - _FIELDS):
            return None
        settings = msgspec.json.encode(rest)
        if len(settings) > _MOST_BYTES or self._request(settings) is None:
            return None
        return settings

    def cap(self, settings: bytes, prompt: list[int]) -> int:
        """The most tokens that may follow this prompt."""
        handler = self._handler
        asked = self._endpoint.token_cap(vars(self._request(settings)))
        context, defaults = self._serving.context, handler.default_sampling_params
        return int(get_max_tokens(context, asked, len(prompt), defaults, handler.override_max_tokens))

    def _make_request(self, settings: bytes) -> OpenAIBaseModel | None:
        body = {**msgspec.json.decode(settings), **self._endpoint.asking("Hello")}
        request = self._serving.request(self._endpoint.path, body)
        self._serving.limits.check(request)
        # This refuses a cap that is past the model's context.
        request.build_tok_params(self._serving.llm.model_config)
        cap = self._endpoint.token_cap(vars(request))
        # A completion reads `logprobs: false` as 0.
        if (cap is not None and cap < 1) or type(request.logprobs) is int:
            return None
        return request

    def _make_params(self, settings: bytes, cap: int) -> SamplingParams:
        request: OpenAIBaseModel = self._request(settings)
        params = request.to_sampling_params(cap, self._handler.default_sampling_params)
        # Only vLLM can find a stop string as it is written.
        params.detokenize = bool(params.stop)
        verify_once(self._serving.llm, params)
        return params
