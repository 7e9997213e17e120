"""The classes behind `vllm serve`, called with no HTTP between, so a row gets what that server would give it."""

import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pkgutil import resolve_name

import msgspec
from jinja2 import TemplateError
from pydantic import BaseModel, TypeAdapter, ValidationError
from starlette.datastructures import State
from starlette.responses import Response

from headrace.base.errors import BadRow
from headrace.jobs import endpoints
from headrace.jobs.endpoints import CHAT, COMPLETIONS, MESSAGES, TRANSCRIPTIONS, Body, confidence, guided, opening
from headrace.jobs.endpoints.endpoint import OddReply
from headrace.jobs.endpoints.kinds import IMAGES
from headrace.jobs.endpoints.opening import Opening
from headrace.jobs.records import Reply
from headrace.workers.engines import openings
from headrace.workers.engines.chat_format import ChatFormat
from headrace.workers.engines.protocol import refusal
from headrace.workers.engines.tuning import MEDIA_LIMITS
from headrace.workers.engines.vllm import compat, messages, sounds, speech
from headrace.workers.engines.vllm.chats import Chats
from headrace.workers.engines.vllm.compat import OpenAIBaseModel
from headrace.workers.engines.vllm.forks import Forks, Stepper
from headrace.workers.engines.vllm.label_scoring import LabelScorer, takes_likeliest
from headrace.workers.engines.vllm.limits import Limits, end_tokens
from headrace.workers.engines.vllm.logprobs_lock import LogprobsLock, logprobs_kind
from headrace.workers.engines.vllm.property_scoring import add_confidences
from headrace.workers.engines.vllm.think_tags import ThinkTags
from headrace.workers.engines.vllm.truncation import keeping_special_tokens
from headrace.workers.engines.vllm.validation_errors import explain

_FLAG = re.compile(r"--([a-z][a-z0-9-]+)")
_UNREADABLE = re.compile(r"cannot identify image file <.*>")
_LIMITS = "|".join(MEDIA_LIMITS)
_LIMIT_ADVICE = re.compile(rf"Set ({_LIMITS}) to increase this limit\.")
_LIMIT_VALUE = re.compile(rf"({_LIMITS})=.*")
_THINKS_FIRST = (
    "The model reasons before it answers, so the prompt alone does not give a label's probability. "
    "Set think to false, or leave out confidence."
)


class Serving:
    def __init__(
        self, name: str, llm: compat.AsyncLLM, state: State, options: Mapping[str, object], chat: ChatFormat
    ) -> None:
        """`options` has the value of every option of `vllm serve`."""
        self.name = name
        self.llm = llm
        self.state = state
        self.limits = Limits(llm)
        self.options = options
        self.tokenizer = llm.renderer.tokenizer
        self.context: int = llm.model_config.max_model_len
        self._lock = LogprobsLock(is_needed=compat.has_old_runner(llm))
        self._stepper = Stepper(llm, self._lock)
        self.labels = LabelScorer(llm)
        self._requests: dict[str, TypeAdapter[OpenAIBaseModel]] = {}
        self._handlers: dict[str, Callable[..., Awaitable[object]]] = {}
        for path, endpoint in endpoints.BY_PATH.items():
            if holder := getattr(state, endpoint.route.holder, None):
                self._requests[path] = TypeAdapter(resolve_name(endpoint.route.request))
                self._handlers[path] = getattr(holder, endpoint.route.method)
        self.chats = Chats(llm, state, chat)
        compat.hook_pooling(state, partial(keeping_special_tokens, has_template=compat.has_score_template(state)))
        if self.serves(MESSAGES):
            compat.hook_messages(state, self._prepare_messages, messages.check_tool_calls)
        if self.serves(TRANSCRIPTIONS):
            compat.hook_transcriptions(state, llm, speech.count_for_current_row)
            compat.skip_silence(state, sounds.is_silent)
        compat.hook_sound_files(sounds.to_the_end)

    def serves(self, endpoint: str) -> bool:
        return endpoint in self._handlers

    def kinds(self) -> list[str]:
        processor = self.llm.renderer.mm_processor
        limits = processor.info.allowed_mm_limits if processor else {}
        reads_images = limits.get("image") or limits.get("vision_chunk")
        return [*self._handlers, IMAGES] if reads_images else list(self._handlers)

    def request(self, endpoint: str, body: Body) -> OpenAIBaseModel:
        """A body as vLLM's request model. vLLM is given a copy, since its validators change their input."""
        fields = guided.without_old_fields(self.chats.in_vllms_terms(body))
        fields.pop(confidence.FIELD, None)
        return self._requests[endpoint].validate_python(fields)

    def tokenize_params(self, endpoint: str, body: Body | None = None) -> compat.TokenizeParams:
        request = self.request(endpoint, body or endpoints.BY_PATH[endpoint].asking("Hello"))
        return compat.tokenize_params(self.llm, request)

    async def prompt(self, endpoint: str, body: Body) -> list[int] | None:
        """The token ids that a row's handler would give the model, or None if its input is more than token ids."""
        if endpoint == CHAT:
            # Rendering would process any media, and vLLM would then believe that its core has them.
            if not all(_is_text(message.get("content")) for message in body["messages"]):
                return None
            inputs = await self._render_chat(body)
        elif endpoint == COMPLETIONS:
            request = self.request(endpoint, body)
            inputs = await self.state.openai_serving_completion.render_completion_request(request)
        else:
            request = self.request(endpoint, body)
            params = compat.tokenize_params(self.llm, request)
            inputs = self.llm.renderer.render_cmpl([{"prompt": request.input}], params)
        match inputs:
            case [{"type": "token", "prompt_token_ids": list(tokens)}]:
                return tokens
        return None

    async def _render_chat(self, body: Body) -> list[Body]:
        """The engine's input for a chat, or none if vLLM refuses the chat."""
        with self.chats.running(body):
            rendered = await self.chats.handler(body).render_chat_request(self.request(CHAT, body))
        return rendered[1] if isinstance(rendered, tuple) else []

    def adapter_of(self, model: str) -> compat.LoRARequest | None:
        """The adapter that vLLM's handlers would apply to a row that names this model."""
        return self.state.openai_serving_models.lora_requests.get(model)

    def generate(self, inputs: object, params: compat.SamplingParams, request_id: str, model: str) -> compat.Outputs:
        adapter = self.adapter_of(model)
        outputs: compat.Outputs = self.llm.generate(inputs, params, request_id, lora_request=adapter)
        return outputs

    async def answer(self, endpoint: str, body: Body) -> Reply:
        if not self.serves(endpoint):
            return refusal(400, f"The model '{self.name}' does not serve {endpoint}.", "model")
        try:
            if endpoint == TRANSCRIPTIONS:
                return await self._transcribe(body)
            if endpoint == CHAT:
                return await self._chat(body)
            with self.chats.running(body):
                return await self._answer(endpoint, body)
        except Exception as error:
            return self._refusal_of(error, body)

    async def _chat(self, body: Body) -> Reply:
        words = opening.opening_of(body)
        if self.chats.thinks(body):
            if confidence.FIELD in body:
                raise BadRow(_THINKS_FIRST, param="confidence")
            # The answer follows the thinking, so its opening cannot end the prompt.
            body = {name: value for name, value in body.items() if name != opening.FIELD}
            words = await self._words_after_thinking(body, words)
        elif words:
            words = words.rest()
        with self.chats.running(body):
            reply = await self._answer(CHAT, openings.wrapped(body, words) if words else body)
        if not (reply.ok and (words or confidence.FIELD in body)):
            return reply
        parsed = msgspec.json.decode(reply.body)
        if words:
            openings.unwrap(parsed, words)
        if takes_likeliest(body) or confidence.FIELD in body:
            await self._weigh(parsed, body)
        return Reply(200, msgspec.json.encode(parsed))

    async def _words_after_thinking(self, body: Body, own: Opening | None) -> Opening | None:
        gap = self.chats.format.gap
        if not (gap and openings.has_labels(body)):
            return own
        # The row's own text may have turned thinking off, as `/no_think` does.
        prompt = await self.prompt(CHAT, body)
        if prompt and ThinkTags(self.tokenizer).is_reasoning_end(prompt):
            return own
        words = own or openings.AFTER_THINKING
        return Opening(gap + words.before, words.after, words.respelled)

    async def _weigh(self, reply: Body, body: Body) -> None:
        """Give the reply its likeliest label, and its confidence, as far as the row asks for them."""
        (prompt,) = await self._render_chat(body)
        forks, scored = self.forks(body, prompt), body.get(confidence.FIELD)
        message = reply["choices"][0]["message"]
        # An answer that was cut off stays so.
        if takes_likeliest(body) and message["content"] in body["structured_outputs"]["choice"]:
            message["content"] = await self.labels.likeliest(body, forks)
        if isinstance(scored, list):
            for choice in reply["choices"]:
                await add_confidences(choice, scored, self.labels.encode, end_tokens(self.llm), forks.ask)
        elif scored:
            await self.labels.add_scores(reply, body, forks)
        forks.count_in(reply["usage"])

    async def _answer(self, endpoint: str, body: Body) -> Reply:
        request = self.request(endpoint, body)
        if endpoint == MESSAGES:
            messages.check_blocks(body)
            # Each block has the fields of every kind of block, so vLLM's route leaves out the nulls too.
            return self._reply_of(await self._handlers[MESSAGES](request, None), exclude_none=True)
        self._check(request)
        handler = self.chats.handler(body).create_chat_completion if endpoint == CHAT else self._handlers[endpoint]
        async with self._lock.held_for(logprobs_kind(body)):
            return self._reply_of(await handler(request, None))

    async def _transcribe(self, body: Body) -> Reply:
        request = self.request(TRANSCRIPTIONS, speech.as_form(body))
        sound = await speech.sound_of(body["file_url"])
        usage = speech.UsageCounter(self.state, request)
        return usage.add_to(self._reply_of(await self._handlers[TRANSCRIPTIONS](sound, request, None)))

    def forks(self, body: Body, prompt: Body) -> Forks:
        return Forks(self._stepper, body, prompt, self.adapter_of(body["model"]))

    def _prepare_messages(self, request: compat.ChatCompletionRequest) -> None:
        self._check(request)
        messages.continue_prefill(request)

    def _check(self, request: OpenAIBaseModel) -> None:
        self.limits.check(request)
        fields = vars(request)
        # With no parser, `/v1/responses` would return a tool call as text.
        if fields.get("tools") and fields.get("tool_choice") not in (None, "none") and not self._parses_tools():
            raise BadRow(
                f"The model '{self.name}' is not set up to call tools. If it was trained to, name a tool_call_parser "
                f"that suits it in models.{self.name}.vllm.",
                param="tools",
            )

    def _parses_tools(self) -> bool:
        parser = self.state.online_renderer.parser
        return bool(parser and parser.tool_parser_cls)

    def _reply_of(self, result: object, exclude_none: bool = False) -> Reply:
        if isinstance(result, compat.ErrorResponse):
            return refusal(result.error.code, self._in_our_terms(result.error.message), result.error.param)
        if isinstance(result, BaseModel):
            return Reply(200, result.model_dump_json(by_alias=True, exclude_none=exclude_none).encode())
        if not isinstance(result, Response) or result.media_type != "application/json":
            return refusal(400, "A batch holds only JSON replies. Use encoding_format 'float' or 'base64'.")
        return Reply(result.status_code, bytes(result.body))

    def _refusal_of(self, error: Exception, body: Body) -> Reply:
        if isinstance(error, BadRow | OddReply):
            return Reply.of_error(error)
        if isinstance(error, ValidationError):
            return refusal(400, *explain(error, body))
        if isinstance(error, TemplateError | compat.VLLMClientError | ValueError | TypeError | OverflowError):
            return refusal(400, self._in_our_terms(str(error)), getattr(error, "parameter", None))
        cause = error.__cause__ or error
        if isinstance(cause, OverflowError):
            return refusal(400, f"A number in the request is too large: {cause}")
        return refusal(500, f"{type(cause).__name__}: {cause}")

    def _in_our_terms(self, message: str) -> str:
        """Replace the flags and variables that vLLM's message names with the settings that Headrace's users set."""

        def setting(flag: re.Match[str]) -> str:
            option = flag[1].replace("-", "_")
            return f"models.{self.name}.vllm.{option}" if option in self.options else flag[0]

        message = _UNREADABLE.sub("it is in no format that the engine reads.", message)
        message = _LIMIT_VALUE.sub(lambda found: f"the limit ({MEDIA_LIMITS[found[1]]}).", message)
        message = _LIMIT_ADVICE.sub(lambda found: f"That is the limit ({MEDIA_LIMITS[found[1]]}).", message)
        if "does not support Matryoshka" in message:
            message += (
                f" If it was trained for shorter vectors, give models.{self.name}.vllm the option "
                "hf_overrides = { is_matryoshka = true }, or pass --vllm 'hf_overrides={\"is_matryoshka\": true}'."
            )
        return _FLAG.sub(setting, message)


def _is_text(content: object) -> bool:
    parts = content if isinstance(content, list) else []
    return all(isinstance(part, str) or part.get("type") == "text" for part in parts)


def as_input(prompt: list[int]) -> Body:
    return {"type": "token", "prompt_token_ids": prompt}
