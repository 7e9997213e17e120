"""The vLLM adapter, and the only module that imports vLLM.

It calls the classes behind `vllm serve` with no HTTP between, so a row gets what that server would give it.
"""

import hashlib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import State
from vllm import AsyncEngineArgs, AsyncLLMEngine
from vllm.entrypoints.launchers.api_server.entry import init_app_state
from vllm.entrypoints.launchers.cli_args import make_arg_parser
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.pooling.embed.protocol import EmbeddingRequest
from vllm.exceptions import VLLMClientError
from vllm.platforms import current_platform
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser

from headrace.jobs.endpoints import CHAT, COMPLETIONS, EMBEDDINGS, RESPONSES, Body
from headrace.jobs.errors import EngineDead, Misconfigured
from headrace.jobs.records import Reply
from headrace.jobs.settings import Settings
from headrace.workers.engines import tuning
from headrace.workers.engines.protocol import Progress, refusal

# For each endpoint: its request's type, and where the handler is on vLLM's state.
_ROUTES = {
    CHAT: (ChatCompletionRequest, "openai_serving_chat", "create_chat_completion"),
    COMPLETIONS: (CompletionRequest, "openai_serving_completion", "create_completion"),
    RESPONSES: (ResponsesRequest, "openai_serving_responses", "create_responses"),
    EMBEDDINGS: (EmbeddingRequest, "serving_embedding", "__call__"),
}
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
        await self._llm.reset_mm_cache()
        state = State()
        await init_app_state(self._llm, state, args, await self._llm.get_supported_tasks())
        for endpoint, (request_type, holder, method) in _ROUTES.items():
            if serving := getattr(state, holder, None):
                self._handlers[endpoint] = TypeAdapter(request_type), getattr(serving, method)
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
        return parser.parse_args([a for a in arguments if a in known or f"--{a.removeprefix('--no-')}" not in known])

    async def stop(self) -> None:
        self._llm.shutdown()

    async def answer(self, endpoint: str, body: Body) -> Reply:
        if endpoint not in self._handlers:
            return refusal(400, f"The model '{self._name}' does not serve {endpoint}.", "model")
        requests, handler = self._handlers[endpoint]
        try:
            reply = _reply_of(await handler(requests.validate_python(body), None))
        except Exception as error:
            reply = _refusal_of(error)
        # A dead engine fails every row in flight, and none of them is at fault.
        if not reply.ok and self._llm.errored:
            raise EngineDead("vLLM's core died.")
        return reply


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
        return str(getattr(model.hf_config, "_commit_hash", None) or model.revision or model.model)
    digest = hashlib.sha256()
    for file in sorted(path for path in folder.iterdir() if path.is_file()):
        with file.open("rb") as content:
            digest.update(f"{file.name} {file.stat().st_size} ".encode() + content.read(2**22))
    return f"sha256:{digest.hexdigest()[:40]}"
