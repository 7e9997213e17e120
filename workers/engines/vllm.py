"""The vLLM adapter, and the only module that imports vLLM.

It calls the classes behind `vllm serve` with no HTTP between, so a row gets what that server would give it.
"""

import base64
import hashlib
import secrets
import time
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import msgspec
import xgrammar
from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import State
from vllm import AsyncEngineArgs, AsyncLLMEngine
from vllm.engine.protocol import StreamingInput
from vllm.entrypoints.launchers.api_server.entry import init_app_state
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.pooling.embed.protocol import EmbeddingRequest
from vllm.exceptions import VLLMClientError
from vllm.platforms import current_platform
from vllm.reasoning import ReasoningParserManager
from vllm.sampling_params import RequestOutputKind
from vllm.tool_parsers import ToolParserManager
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser

from headrace.jobs.endpoints import CHAT, COMPLETIONS, EMBEDDINGS, RESPONSES, Body
from headrace.jobs.errors import EngineDead, Misconfigured
from headrace.jobs.records import Reply
from headrace.jobs.settings import Settings
from headrace.workers.engines import tuning
from headrace.workers.engines.choices import Vocabulary
from headrace.workers.engines.choosing import Chooser, plain_choices
from headrace.workers.engines.protocol import Progress, refusal

try:
    from vllm.entrypoints.common.cli_args import make_arg_parser
except ImportError:  # Where it is in 0.32.
    from vllm.entrypoints.launchers.cli_args import make_arg_parser

# For each endpoint: its request's type, and where the handler is on vLLM's state.
_ROUTES = {
    CHAT: (ChatCompletionRequest, "openai_serving_chat", "create_chat_completion"),
    COMPLETIONS: (CompletionRequest, "openai_serving_completion", "create_completion"),
    RESPONSES: (ResponsesRequest, "openai_serving_responses", "create_responses"),
    EMBEDDINGS: (EmbeddingRequest, "serving_embedding", "__call__"),
}
_EMBED_FIELDS = {"model", "input", "encoding_format", "truncate_prompt_tokens"}
# Short enough to tokenize on the engine's loop.
_SHORT_TEXT = 10_000
_FULL_CACHE = 0.9
_SHORTEST_LINE = 32


class _StepWatcher:
    """One of vLLM's stat loggers. It is told of every step."""

    def __init__(self, batch_size: int) -> None:
        self.progress = Progress(capacity=2 * batch_size)
        self._batch_size = batch_size
        self._cache_usage = 0.0

    def record(self, scheduler_stats: Any, iteration_stats: Any, *_: Any, **__: Any) -> None:
        if iteration_stats:
            self.progress.steps += 1
            self.progress.tokens += iteration_stats.num_generation_tokens + iteration_stats.prompt_token_stats.computed
        if scheduler_stats:
            # A long prompt is read over many steps that put out nothing.
            self.progress.steps += scheduler_stats.kv_cache_usage != self._cache_usage
            self._cache_usage = scheduler_stats.kv_cache_usage
            # When the cache limits the batch, a full line would only keep rows from other workers.
            short_line = 2 * scheduler_stats.num_running_reqs + _SHORTEST_LINE
            full = self._cache_usage > _FULL_CACHE
            self.progress.capacity = min(short_line, 2 * self._batch_size) if full else 2 * self._batch_size

    def log(self) -> None: ...

    def log_engine_initialized(self) -> None: ...

    def record_sleep_state(self, *_: Any, **__: Any) -> None: ...


class VllmEngine:
    def __init__(self, name: str, settings: Settings) -> None:
        self._name = name
        self._settings = settings
        self._handlers: dict[str, tuple[TypeAdapter[Any], Callable[..., Awaitable[Any]]]] = {}
        self._embedding_params = lru_cache(16)(self._make_embedding_params)

    def progress(self) -> Progress:
        self._watcher.progress.dead = self._llm.errored
        return self._watcher.progress

    async def start(self) -> dict[str, Any]:
        args = self._arguments()
        if args.tool_parser_plugin:
            ToolParserManager.import_tool_parser(args.tool_parser_plugin)
        if args.reasoning_parser_plugin:
            ReasoningParserManager.import_reasoning_parser(args.reasoning_parser_plugin)
        # This context gives `LLM`'s batch limits. A bare engine gets as little as an eighth of them.
        config = AsyncEngineArgs.from_cli_args(args).create_engine_config(UsageContext.LLM_CLASS)
        self._watcher = _StepWatcher(config.scheduler_config.max_num_seqs * config.parallel_config.data_parallel_size)
        self._llm = AsyncLLMEngine.from_vllm_config(
            config,
            UsageContext.LLM_CLASS,
            stat_loggers=[lambda *_, **__: self._watcher],
            disable_log_stats=True,
        )
        # vLLM adds this logger unasked. Nothing serves its metrics, and it does work for every row.
        loggers = self._llm.logger_manager.stat_loggers
        loggers[:] = [logger for logger in loggers if type(logger).__name__ != "PrometheusStatLogger"]
        await self._llm.reset_mm_cache()
        state = State()
        await init_app_state(self._llm, state, args, await self._llm.get_supported_tasks())
        for endpoint, (request_type, holder, method) in _ROUTES.items():
            if serving := getattr(state, holder, None):
                self._handlers[endpoint] = TypeAdapter(request_type), getattr(serving, method)
        self._chat = getattr(state, "openai_serving_chat", None)
        self._chooser = _chooser(self._llm, config) if self._chat else None
        model = config.model_config
        return {"revision": _revision(model), "sampling_defaults": model.get_diff_sampling_param()}

    def _arguments(self) -> Any:
        on_cpu = current_platform.is_cpu()
        tuning.set_environment(on_cpu)
        options = tuning.engine_options(self._settings.models[self._name], on_cpu)
        parser = make_arg_parser(FlexibleArgumentParser())

        def refuse(message: str) -> None:
            raise Misconfigured(f"vLLM refuses the options of models.{self._name}.vllm: {message}")

        parser.error = refuse
        arguments = tuning.serve_arguments(self._name, options, self._settings.media_hosts)
        # Some flags have no negative form. Leaving one out says the same.
        known = parser._option_string_actions
        needless = {f"--no-{flag[2:]}" for flag in known} - known.keys()
        return parser.parse_args([argument for argument in arguments if argument not in needless])

    async def stop(self) -> None:
        self._llm.shutdown()

    async def answer(self, endpoint: str, body: Body) -> Reply:
        if endpoint not in self._handlers:
            return refusal(400, f"The model '{self._name}' does not serve {endpoint}.", "model")
        requests, handler = self._handlers[endpoint]
        try:
            quick = {CHAT: self._choose, EMBEDDINGS: self._embed}.get(endpoint)
            reply = await quick(body) if quick else None
            reply = reply or _reply_of(await handler(requests.validate_python(body), None))
        except Exception as error:
            reply = _refusal_of(error)
        # A dead engine fails every row in flight, and none of them is at fault.
        if not reply.ok and self._llm.errored:
            raise EngineDead("vLLM's core died.")
        return reply

    async def _embed(self, body: Body) -> Reply | None:
        """The quick way to embed a short text, for which the serving class costs more than a small model does."""
        text, cut = body.get("input"), body.get("truncate_prompt_tokens")
        plain = isinstance(text, str) and 0 < len(text) < _SHORT_TEXT and _EMBED_FIELDS.issuperset(body)
        if not plain or body.get("encoding_format") != "base64" or not isinstance(cut, int | None):
            return None
        if self._llm.model_config.pooler_config.enable_chunked_processing:
            return None
        tokenizing, pooling = self._embedding_params(cut)
        (prompt,) = self._llm.renderer.render_cmpl([{"prompt": text}], tokenizing)
        request_id = f"embd-{secrets.token_hex(8)}"
        (output,) = [output async for output in self._llm.encode(prompt, pooling, request_id)]
        if getattr(output, "error", None):
            return None
        vector = base64.b64encode(output.outputs.data.float().numpy().astype("<f4").tobytes()).decode()
        tokens = len(output.prompt_token_ids)
        head = {"id": request_id, "object": "list", "created": int(time.time()), "model": self._name}
        data = [{"index": 0, "object": "embedding", "embedding": vector}]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return Reply(200, msgspec.json.encode({**head, "data": data, "usage": usage}))

    def _make_embedding_params(self, cut: int | None) -> tuple[Any, Any]:
        request = self._handlers[EMBEDDINGS][0].validate_python({"input": "text", "truncate_prompt_tokens": cut})
        return request.build_tok_params(self._llm.model_config), request.to_pooling_params()

    async def _choose(self, body: Body) -> Reply | None:
        """The quick way to answer a row with choices, or None if it has to go the usual way."""
        labels = plain_choices(body)
        if not (labels and self._chooser and self._chat):
            return None
        request = ChatCompletionRequest.model_validate({**body, "structured_outputs": None})
        rendered = await self._chat.render_chat_request(request)
        if not isinstance(rendered, tuple) or rendered[1][0]["type"] != "token":
            return None
        prompt, context = rendered[1][0]["prompt_token_ids"], self._llm.model_config.max_model_len
        if self._chooser.room_needed(labels, prompt) > context:
            return None
        sampling = request.to_sampling_params(1, self._chat.default_sampling_params)
        sampling.output_kind, sampling.detokenize = RequestOutputKind.DELTA, False

        def among(tokens: list[int]) -> Any:
            params = sampling.clone()
            params.allowed_token_ids = tokens
            return params

        cap = next(cap for cap in (request.max_completion_tokens, body.get("max_tokens"), context) if cap is not None)
        return await self._chooser.choose(self._name, labels, prompt, among, cap) if cap > 0 else None


def _chooser(llm: Any, config: Any) -> Chooser | None:
    """None for a model that reasons first, or whose cache or tokens are not the usual kind."""
    model, cache_tokens = config.model_config, getattr(config.cache_config, "kv_cache_size_tokens", None)
    unusual = config.speculative_config or model.is_hybrid or config.parallel_config.data_parallel_size > 1
    if unusual or config.structured_outputs_config.reasoning_parser or not cache_tokens:
        return None
    tokenizer = llm.renderer.tokenizer
    try:
        # The same reading of the vocabulary as vLLM's grammars have.
        info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=model.get_vocab_size())
    except (ValueError, AttributeError):
        return None
    special = {*info.special_token_ids, *info.stop_token_ids, *tokenizer.all_special_ids}
    pieces = {token: piece for token, piece in enumerate(info.decoded_vocab) if token not in special}
    vocabulary = Vocabulary(pieces, tokenizer.eos_token_id, partial(tokenizer.encode, add_special_tokens=False))

    def turn_input(tokens: list[int], params: Any) -> Any:
        return StreamingInput({"type": "token", "prompt_token_ids": tokens}, params)

    return Chooser(vocabulary, cache_tokens, config.cache_config.block_size, turn_input, llm.generate)


def _reply_of(result: Any) -> Reply:
    if type(result).__name__ == "ErrorResponse":
        return refusal(result.error.code, result.error.message, result.error.param)
    if hasattr(result, "model_dump_json"):
        return Reply(200, result.model_dump_json(by_alias=True).encode())
    if getattr(result, "media_type", None) != "application/json":
        return refusal(400, "A batch holds only JSON replies. Use encoding_format 'float' or 'base64'.")
    return Reply(result.status_code, result.body)


def _refusal_of(error: Exception) -> Reply:
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        place = ".".join(str(step) for step in fault["loc"] if "[" not in str(step))
        return refusal(400, f"{place}: {fault['msg']}" if place else fault["msg"], place or None)
    templating = any(kind.__name__ == "TemplateError" for kind in type(error).__mro__)
    if templating or isinstance(error, VLLMClientError | ValueError | TypeError | OverflowError):
        return refusal(400, str(error), getattr(error, "parameter", None))
    cause = error.__cause__ or error
    return refusal(500, f"{type(cause).__name__}: {cause}")


def _revision(model: Any) -> str:
    """A hub's commit; or for a folder, a digest of the start and the size of each file."""
    folder = Path(model.model)
    if not folder.is_dir():
        # vLLM keeps a branch's name, with the commit that it stood for attached.
        commit = getattr(model.revision, "resolved", None) or getattr(model.hf_config, "_commit_hash", None)
        return str(commit or model.revision or model.model)
    digest = hashlib.sha256()
    for file in sorted(path for path in folder.iterdir() if path.is_file()):
        with file.open("rb") as content:
            digest.update(f"{file.name} {file.stat().st_size} ".encode() + content.read(2**22))
    return f"sha256:{digest.hexdigest()[:40]}"
