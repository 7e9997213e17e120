"""Has vLLM check a row's settings and make its sampling parameters, once for all the rows that share them."""

from functools import lru_cache
from typing import Any

import msgspec
from vllm.entrypoints.serve.utils.api_utils import get_max_tokens

from headrace.jobs.endpoints import BY_PATH, Body, guided
from headrace.workers.engines.vllm.serving import Serving

# Any other field changes the prompt or the reply's shape, and is left to the usual way.
_FIELDS = {
    *("model", "user", "chat_template_kwargs", "vllm_xargs", "n", "seed", "max_tokens", "max_completion_tokens"),
    *("temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty"),
    *("min_tokens", "ignore_eos", "stop", "stop_token_ids", "logit_bias", "allowed_token_ids", "bad_words"),
    *("response_format", "structured_outputs", *guided.SUCCESSORS),
}
# Clients often spell out that they want none of these.
_SWITCHES = {"stream", "logprobs", "store", "echo"}
_MOST_BYTES = 64 * 2**10
_KEPT = 512


class Sampling:
    def __init__(self, serving: Serving, endpoint: str) -> None:
        self._serving = serving
        self._endpoint = BY_PATH[endpoint]
        self._handler = getattr(serving.state, self._endpoint.route.holder)
        self._request = lru_cache(_KEPT)(self._make_request)
        self._params = lru_cache(_KEPT)(self._make_params)

    def settings(self, body: Body) -> bytes | None:
        """All of a request but its prompt, if it is plain."""
        rest = body.copy()
        rest.pop(self._endpoint.prompt_field, None)
        # Not `==`, since a completion's `logprobs: 0` asks for them.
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

    def params(self, settings: bytes, cap: int) -> Any:
        """Shared between rows, so clone it to change it."""
        return self._params(settings, cap)

    def _make_request(self, settings: bytes) -> Any:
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

    def _make_params(self, settings: bytes, cap: int) -> Any:
        params = self._request(settings).to_sampling_params(cap, self._handler.default_sampling_params)
        # Only vLLM can find a stop string as it is written.
        params.detokenize = bool(params.stop)
        processor = self._serving.llm.input_processor
        configs = processor.model_config, processor.speculative_config, processor.structured_outputs_config
        params.verify(*configs, processor.tokenizer)
        # vLLM would do that again for each row, and it compiles any schema.
        params.verify = lambda *_: None
        return params
