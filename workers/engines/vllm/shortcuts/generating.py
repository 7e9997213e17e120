"""The shortcut for a plain chat or completion: token ids in and out, and no work that rows could share."""

import msgspec

from headrace.jobs.endpoints import BY_PATH, CHAT, COMPLETIONS, Body, thinking
from headrace.jobs.records import Reply
from headrace.workers.engines.chat_format import THINK_TAGS
from headrace.workers.engines.protocol import Unsuitable
from headrace.workers.engines.stages import Groups
from headrace.workers.engines.vllm.chats import is_constrained
from headrace.workers.engines.vllm.compat import CompletionOutput, RequestOutput
from headrace.workers.engines.vllm.serving import Serving, as_input
from headrace.workers.engines.vllm.shortcuts import detokenizing
from headrace.workers.engines.vllm.shortcuts.prompts import ChatPrompts, Prompts
from headrace.workers.engines.vllm.shortcuts.replies import Replies, Written
from headrace.workers.engines.vllm.shortcuts.sampling import Sampling
from headrace.workers.engines.vllm.think_tags import ThinkTags, tags_of


class Generating:
    def __init__(self, serving: Serving, prompts: Prompts) -> None:
        if serving.options["enable_per_request_metrics"] or serving.options["enable_return_routed_experts"]:
            raise Unsuitable("The engine adds measurements to each reply.")
        self._serving = serving
        self._prompts = prompts
        self._sampling = Sampling(serving, prompts.endpoint)
        self._replies = Replies(serving, prompts.endpoint)
        self._decoding = Groups(self._decode)
        is_tagged = serving.chats.format.reasoning_parser == THINK_TAGS
        self._splits_thinking = is_tagged and not tags_of(serving.tokenizer).are_skipped

    def probes(self) -> list[Body]:
        asking = BY_PATH[self._prompts.endpoint].asking
        asked = {"model": self._serving.name, "temperature": 0}
        word = self._serving.tokenizer.encode(" water", add_special_tokens=False)[-1]
        end = self._serving.tokenizer.eos_token_id
        probes = [
            {**asked, **asking(" The Mill's wheel turns.\n水车在转。 "), "max_tokens": 2, "allowed_token_ids": [word]},
            {**asked, **asking("Say nothing."), "max_tokens": 2, "allowed_token_ids": [end]},
        ]
        if self._takes(probes[0]):
            return probes
        # Only a constraint keeps a row from this model's parser.
        return [probes[0] | {thinking.FIELD: False, "allowed_token_ids": None, "structured_outputs": {"choice": ["a"]}}]

    def _takes(self, body: Body) -> bool:
        chats = self._serving.chats
        if is_constrained(body) and chats.thinks(body):
            return False
        return self._splits_thinking or not self._is_parsed(body)

    def _is_parsed(self, body: Body) -> bool:
        return self._prompts.endpoint == CHAT and not self._serving.chats.is_direct(body)

    def agrees(self, quick: Body, usual: Body) -> bool:
        return _comparable(quick) == _comparable(usual)

    async def answer(self, body: Body) -> Reply | None:
        settings = self._takes(body) and self._sampling.settings(body)
        prompt = settings and await self._prompts.tokens(body)
        if not settings or not prompt or len(prompt) >= self._serving.context:
            return None
        params = self._sampling.params(settings, self._sampling.cap(settings, prompt))
        outputs = self._serving.generate(as_input(prompt), params, self._replies.new_id(), body["model"])
        (output,) = [output async for output in outputs]
        if not params.detokenize:
            await self._decoding.join(output)
        return self._reply(output, body)

    async def _decode(self, outputs: list[RequestOutput]) -> list[RequestOutput]:
        for output in outputs:
            for sample in output.outputs:
                # The token that ended an answer is no part of its text.
                tokens = sample.token_ids[:-1] if sample.finish_reason == "stop" else sample.token_ids
                sample.text = detokenizing.decode(self._prompts.backend, output.prompt_token_ids, tokens)
        return outputs

    def _reply(self, output: RequestOutput, body: Body) -> Reply:
        samples = [Written(s.text, len(s.token_ids), s.finish_reason, s.stop_reason) for s in output.outputs]
        if self._is_parsed(body):
            for sample, raw in zip(samples, output.outputs, strict=True):
                self._split_thinking(sample, raw, output.prompt_token_ids)
        if any(sample.finish_reason == "error" for sample in samples):
            raise RuntimeError("The engine failed on the row.")
        cache_use = output.num_cached_tokens, output.num_cache_creation_tokens
        reply = self._replies.fill(output.request_id, body["model"], samples, len(output.prompt_token_ids), *cache_use)
        return Reply(200, msgspec.json.encode(reply))

    def _split_thinking(self, sample: Written, raw: CompletionOutput, prompt: list[int]) -> None:
        parser = ThinkTags(self._serving.tokenizer)
        parser.set_prompt_token_ids(prompt)
        sample.reasoning, sample.text = parser.extract_reasoning(raw.text)
        sample.reasoning_tokens = parser.count_reasoning_tokens(raw.token_ids)


def chat(serving: Serving) -> Generating:
    return Generating(serving, ChatPrompts(serving))


def completions(serving: Serving) -> Generating:
    return Generating(serving, Prompts(serving, COMPLETIONS))


def _comparable(reply: Body) -> Body:
    """What two replies to one request have in common."""
    usage = reply["usage"] | {"prompt_tokens_details": list(reply["usage"].get("prompt_tokens_details") or ())}
    return reply | {"id": None, "created": None, "usage": usage}
