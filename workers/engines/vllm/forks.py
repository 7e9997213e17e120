"""Asks the model which token comes next, at a fork among some labels."""

import asyncio
from functools import lru_cache

import msgspec

from headrace.jobs.endpoints import Body
from headrace.workers.engines.vllm import compat
from headrace.workers.engines.vllm.compat import MAX_LOGPROB_TOKEN_IDS, RequestOutput, SamplingParams
from headrace.workers.engines.vllm.label_tree import Tokens
from headrace.workers.engines.vllm.logprobs_lock import LISTED, LogprobsLock
from headrace.workers.engines.vllm.request_ids import new_request_id

_CACHE_SIZE = 1024


class Stepper:
    """What the rows of one engine share."""

    def __init__(self, llm: compat.AsyncLLM, lock: LogprobsLock) -> None:
        # Unless logprobs are raw, a request's own sampling settings change them.
        self.has_raw_logprobs = llm.model_config.logprobs_mode.startswith("raw")
        self._llm = llm
        self._lock = lock
        # One row may have hundreds of forks.
        self._slots = asyncio.Semaphore(2 * llm.vllm_config.scheduler_config.max_num_seqs)
        # Rows share the parameters that this returns.
        self.greedy_params = lru_cache(_CACHE_SIZE)(self._greedy_params)

    def _greedy_params(self, field: str, tokens: Tokens, extra_args: bytes) -> SamplingParams:
        params = SamplingParams(
            max_tokens=1,
            temperature=0,
            detokenize=False,
            output_kind=compat.RequestOutputKind.FINAL_ONLY,
            extra_args=msgspec.json.decode(extra_args),
            skip_clone=True,
            **{field: list(tokens)},
        )
        compat.verify_once(self._llm, params)
        return params

    async def step(self, prompt: Body, params: SamplingParams, adapter: compat.LoRARequest | None) -> RequestOutput:
        """Run a request that writes one token."""
        async with self._slots, self._lock.held_for(LISTED if params.logprob_token_ids else None):
            outputs = self._llm.generate(prompt, params, new_request_id("labels-"), lora_request=adapter)
            (output,) = [output async for output in outputs]
        return output


class Forks:
    """One row's questions. Each is a request of its own, which finds the row's prompt in the cache."""

    def __init__(self, stepper: Stepper, body: Body, prompt: Body, adapter: compat.LoRARequest | None) -> None:
        """`prompt` is the engine's input for the row."""
        self.first_output: RequestOutput | None = None
        self._stepper = stepper
        self._extra_args = msgspec.json.encode(body.get("vllm_xargs"))
        self._prompt = prompt
        self._adapter = adapter
        self._logprobs: dict[Tokens, dict[int, float]] = {}
        self._requests = 0

    async def ask(self, prefix: Tokens, tokens: list[int]) -> dict[int, float]:
        """The logprob of each of these tokens, after an answer that begins with `prefix`."""
        unknown = [token for token in tokens if token not in self._logprobs.get(prefix, ())]
        for start in range(0, len(unknown), MAX_LOGPROB_TOKEN_IDS):
            await self._greedy_step(prefix, "logprob_token_ids", unknown[start : start + MAX_LOGPROB_TOKEN_IDS])
        return self._logprobs[prefix]

    async def pick(self, prefix: Tokens, tokens: list[int]) -> int:
        """The likeliest of these tokens. A step costs less without logprobs."""
        if len(tokens) > MAX_LOGPROB_TOKEN_IDS:
            return max(tokens, key=(await self.ask(prefix, tokens)).__getitem__)
        output = await self._greedy_step(prefix, "allowed_token_ids", tokens)
        picked: int = output.outputs[0].token_ids[0]
        return picked

    async def sample(self, tokens: list[int], params: SamplingParams) -> RequestOutput | None:
        """Sample the answer's first token and learn the logprobs of `tokens` in one request, if one can do both."""
        if not (self._stepper.has_raw_logprobs and 0 < len(tokens) <= MAX_LOGPROB_TOKEN_IDS):
            return None
        params.logprob_token_ids = tokens
        return await self._step((), params)

    def count_in(self, usage: Body) -> None:
        """Each request wrote one token."""
        usage["completion_tokens"] += self._requests
        usage["total_tokens"] += self._requests

    async def _greedy_step(self, prefix: Tokens, field: str, tokens: list[int]) -> RequestOutput:
        self._requests += 1
        return await self._step(prefix, self._stepper.greedy_params(field, tuple(tokens), self._extra_args))

    async def _step(self, prefix: Tokens, params: SamplingParams) -> RequestOutput:
        prompt = self._prompt | {"prompt_token_ids": [*self._prompt["prompt_token_ids"], *prefix]}
        output = await self._stepper.step(prompt, params, self._adapter)
        self.first_output = self.first_output or output
        if params.logprob_token_ids:
            (found,) = output.outputs[0].logprobs
            known = self._logprobs.setdefault(prefix, {})
            known.update((token, found[token].logprob) for token in params.logprob_token_ids)
        return output
