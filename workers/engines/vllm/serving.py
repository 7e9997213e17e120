"""The classes behind `vllm serve`, called with no HTTP between, so a row gets what that server would give it."""

import inspect
import re
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import State
from vllm.exceptions import VLLMClientError
from vllm.utils.mistral import is_mistral_tokenizer

from headrace.base.errors import BadRow
from headrace.jobs import endpoints
from headrace.jobs.endpoints import CHAT, COMPLETIONS, MESSAGES, TRANSCRIPTIONS, Body, confidence, guided
from headrace.jobs.endpoints.endpoint import OddReply
from headrace.jobs.endpoints.kinds import IMAGES
from headrace.jobs.records import Reply
from headrace.workers.engines.protocol import refusal
from headrace.workers.engines.tuning import MEDIA_LIMITS
from headrace.workers.engines.vllm import messages, speech
from headrace.workers.engines.vllm.label_scoring import Weigher, Weighing, kind_of
from headrace.workers.engines.vllm.limits import Limits, has_old_runner
from headrace.workers.engines.vllm.logprobs_lock import Apart
from headrace.workers.engines.vllm.validation_errors import explain

_FLAG = re.compile(r"--([a-z][a-z0-9-]+)")
_UNREADABLE = re.compile(r"cannot identify image file <.*>")
_LIMITS = "|".join(MEDIA_LIMITS)
_MEDIA_LIMIT = re.compile(rf"Set ({_LIMITS}) to increase this limit\.|({_LIMITS})=.*")


class Serving:
    def __init__(self, name: str, llm: Any, state: State, options: Mapping[str, Any]) -> None:
        """`options` has all that `vllm serve` takes."""
        self.name = name
        self.llm = llm
        self.state = state
        self.limits = Limits(llm)
        self.options = options
        self.tokenizer = llm.renderer.tokenizer
        self.context: int = llm.model_config.max_model_len
        # In a step where one request lists its tokens, the old runner gives the others none of their likeliest.
        self._apart = Apart(has_old_runner(llm))
        self._weigher = Weigher(llm, self._apart)
        self._requests: dict[str, TypeAdapter[Any]] = {}
        self._handlers: dict[str, Any] = {}
        for path, endpoint in endpoints.BY_PATH.items():
            if holder := getattr(state, endpoint.route.holder, None):
                self._requests[path] = TypeAdapter(resolve_name(endpoint.route.request))
                self._handlers[path] = getattr(holder, endpoint.route.method)
        if self.serves(MESSAGES):
            messages.mend(state.anthropic_serving_messages, self._check)
        if self.serves(TRANSCRIPTIONS):
            state.openai_serving_transcription.engine_client = speech.Accounted(llm)

    def serves(self, endpoint: str) -> bool:
        return endpoint in self._handlers

    def kinds(self) -> list[str]:
        processor = self.llm.renderer.mm_processor
        limits = processor.info.allowed_mm_limits if processor else {}
        return [*self._handlers, *[IMAGES] * bool(limits.get("image") or limits.get("vision_chunk"))]

    def request(self, endpoint: str, body: Body) -> Any:
        """A body as vLLM's own type. It is given a copy, since it writes to what it validates."""
        fields = guided.without_old_fields(body)
        fields.pop(confidence.FIELD, None)
        return self._requests[endpoint].validate_python(fields)

    def tokenizing(self, endpoint: str, body: Body | None = None) -> Any:
        """How a row's text is to be tokenized."""
        request = self.request(endpoint, body or endpoints.BY_PATH[endpoint].asking("Hello"))
        # From 0.35, that of embeddings also takes the renderer's defaults.
        takes_defaults = len(inspect.signature(request.build_tok_params).parameters) > 1
        defaults = [self.llm.renderer.default_cmpl_tok_params] if takes_defaults else []
        return request.build_tok_params(self.llm.model_config, *defaults)

    async def prompt(self, endpoint: str, body: Body) -> list[int] | None:
        """The token ids that a row's handler would give the model, if it would give it nothing else."""
        request = self.request(endpoint, body)
        if endpoint == CHAT:
            # Rendering would process any media, and have vLLM take them for sent.
            if not all(_is_text(message.get("content")) for message in body["messages"]):
                return None
            rendered = await self.state.openai_serving_chat.render_chat_request(request)
            inputs = rendered[1] if isinstance(rendered, tuple) else None
        elif endpoint == COMPLETIONS:
            inputs = await self.state.openai_serving_completion.render_completion_request(request)
        else:
            inputs = self.llm.renderer.render_cmpl([{"prompt": request.input}], self.tokenizing(endpoint, body))
        match inputs:
            case [{"type": "token", "prompt_token_ids": list(tokens)}]:
                return tokens
        return None

    def adapter_of(self, model: str) -> Any:
        """What vLLM's handlers would apply to a row that names this model."""
        return self.state.openai_serving_models.lora_requests.get(model)

    def generate(self, prompt: list[int], params: Any, request_id: str, model: str) -> Any:
        return self.llm.generate(as_input(prompt), params, request_id, lora_request=self.adapter_of(model))

    async def answer(self, endpoint: str, body: Body) -> Reply:
        if not self.serves(endpoint):
            return refusal(400, f"The model '{self.name}' does not serve {endpoint}.", "model")
        try:
            if endpoint == TRANSCRIPTIONS:
                return await self._transcribe(body)
            request = self.request(endpoint, body)
            if endpoint == MESSAGES:
                return await self._answer_messages(request, body)
            self._check(request)
            async with self._apart.as_kind(kind_of(body)):
                reply = self._reply_of(await self._handlers[endpoint](request, None))
            if reply.ok and confidence.FIELD in body:
                _, (prompt,) = await self.state.openai_serving_chat.render_chat_request(self.request(CHAT, body))
                return await self.weighing(body, prompt).add_to(reply)
            return reply
        except Exception as error:
            return self._refusal_of(error, body)

    async def _transcribe(self, body: Body) -> Reply:
        request = self.request(TRANSCRIPTIONS, speech.as_form(body))
        sound = await speech.sound_of(body["file_url"])
        account = speech.Account(self.state.openai_serving_transcription, request)
        return account.add_to(self._reply_of(await self._handlers[TRANSCRIPTIONS](sound, request, None)))

    async def _answer_messages(self, request: Any, body: Body) -> Reply:
        messages.check_blocks(body)
        # As vLLM's route does, since each block has the fields of every kind.
        return self._reply_of(await self._handlers[MESSAGES](request, None), exclude_none=True)

    def weighing(self, body: Body, prompt: Body) -> Weighing:
        return Weighing(self._weigher, body, prompt, self.adapter_of(body["model"]))

    def _check(self, request: Any) -> None:
        self.limits.check(request)
        self._check_tools(vars(request))

    def _check_tools(self, fields: Body) -> None:
        """With no parser, vLLM's responses would give a tool call back as text."""
        if fields.get("tools") and fields.get("tool_choice") not in (None, "none") and not self._parses_tools():
            raise BadRow(
                f"The model '{self.name}' is not set up to call tools. In its settings, models.{self.name}.vllm "
                "needs enable_auto_tool_choice = true and a tool_call_parser that suits it.",
                param="tools",
            )

    def _parses_tools(self) -> bool:
        renderer = self.state.online_renderer
        has_parser = renderer.parser and renderer.parser.tool_parser_cls
        return bool(has_parser or renderer.use_harmony or is_mistral_tokenizer(self.tokenizer))

    def _reply_of(self, result: Any, exclude_none: bool = False) -> Reply:
        if type(result).__name__ == "ErrorResponse":
            return refusal(result.error.code, self._in_our_terms(result.error.message), result.error.param)
        if hasattr(result, "model_dump_json"):
            return Reply(200, result.model_dump_json(by_alias=True, exclude_none=exclude_none).encode())
        if getattr(result, "media_type", None) != "application/json":
            return refusal(400, "A batch holds only JSON replies. Use encoding_format 'float' or 'base64'.")
        return Reply(result.status_code, result.body)

    def _refusal_of(self, error: Exception, body: Body) -> Reply:
        if isinstance(error, BadRow | OddReply):
            return Reply.of_error(error)
        if isinstance(error, ValidationError):
            return refusal(400, *explain(error, body))
        templating = any(kind.__name__ == "TemplateError" for kind in type(error).__mro__)
        if templating or isinstance(error, VLLMClientError | ValueError | TypeError | OverflowError):
            return refusal(400, self._in_our_terms(str(error)), getattr(error, "parameter", None))
        cause = error.__cause__ or error
        if isinstance(cause, OverflowError):
            return refusal(400, f"A number in the request is too large: {cause}")
        return refusal(500, f"{type(cause).__name__}: {cause}")

    def _in_our_terms(self, message: str) -> str:
        """Nobody passes vLLM a flag here, so a message names the setting that stands for it."""

        def setting(flag: re.Match[str]) -> str:
            option = flag[1].replace("-", "_")
            return f"models.{self.name}.vllm.{option}" if option in self.options else flag[0]

        message = _UNREADABLE.sub("it is in no format that the engine reads.", message)
        message = _MEDIA_LIMIT.sub(_limit, message)
        return _FLAG.sub(setting, message)


def _is_text(content: Any) -> bool:
    parts = content if isinstance(content, list) else []
    return all(isinstance(part, str) or part.get("type") == "text" for part in parts)


def _limit(found: re.Match[str]) -> str:
    lead = "That is the limit" if found[1] else "the limit"
    return f"{lead} ({MEDIA_LIMITS[found[1] or found[2]]})."


def as_input(prompt: list[int]) -> Body:
    return {"type": "token", "prompt_token_ids": prompt}
