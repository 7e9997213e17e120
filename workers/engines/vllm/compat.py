"""vLLM's internals: every import from it, every patch to it, and every difference between its versions.

No other module imports vLLM. tests/gpu_runner/test_compat.py looks for each name here in every supported version,
and for the public attributes that the other modules read from vLLM's objects.
"""

# ruff: noqa: F401 - Most imports are for the other modules of this package.
import copy
import inspect
import sys
from argparse import Namespace
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from itertools import accumulate
from multiprocessing.process import BaseProcess
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import msgspec
import vllm
from starlette.datastructures import State
from vllm import AsyncEngineArgs, CompletionOutput, ModelRegistry, PoolingParams, RequestOutput, SamplingParams, envs
from vllm.config import ModelConfig, ReasoningConfig, VllmConfig
from vllm.connections import global_http_connection
from vllm.entrypoints.launchers.api_server.entry import init_app_state
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest, ChatCompletionResponse
from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
from vllm.entrypoints.openai.models.serving import OpenAIServingModels
from vllm.entrypoints.openai.parser import harmony_utils
from vllm.entrypoints.serve.engine.protocol import ErrorResponse, OpenAIBaseModel
from vllm.entrypoints.serve.lora.protocol import LoadLoRAAdapterRequest
from vllm.exceptions import VLLMClientError, VLLMValidationError
from vllm.lora.request import LoRARequest
from vllm.lora.utils import get_adapter_absolute_path
from vllm.multimodal.media import audio as audio_io
from vllm.multimodal.media.audio import load_audio_soundfile
from vllm.parser import ParserManager
from vllm.parser.abstract_parser import DelegatingParser
from vllm.parser.response_template import resolve_response_template
from vllm.platforms import current_platform
from vllm.reasoning import ReasoningParser, ReasoningParserManager
from vllm.renderers.chat_utils import load_chat_template
from vllm.renderers.hf import resolve_chat_template
from vllm.renderers.params import TokenizeParams
from vllm.sampling_params import MAX_LOGPROB_TOKEN_IDS, RepetitionDetectionParams, RequestOutputKind
from vllm.tokenizers import TokenizerLike, cached_tokenizer_from_config
from vllm.tool_parsers import ToolParserManager
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.utils.mistral import is_mistral_tokenizer
from vllm.utils.platform_utils import cuda_is_initialized, xpu_is_initialized
from vllm.v1.core.sched import utils as scheduler_utils
from vllm.v1.engine import EngineCoreRequest, EngineCoreRequestType
from vllm.v1.engine import utils as engine_utils
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.metrics.loggers import PrometheusStatLogger, StatLoggerBase
from vllm.v1.metrics.stats import IterationStats, SchedulerStats

try:
    from vllm.entrypoints.common.cli_args import make_arg_parser
except ImportError:  # 0.32
    from vllm.entrypoints.launchers.cli_args import make_arg_parser

if TYPE_CHECKING:
    from vllm.v1.core.kv_cache_manager import KVCacheBlocks
    from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheConfig
    from vllm.v1.request import Request

# Only a shortcut or one model needs each of these names, so each is imported on first use and may be missing.
LAZY = {
    "AsyncScheduler": "vllm.v1.core.sched.async_scheduler",
    "BertForSequenceClassification": "vllm.model_executor.models.bert",
    "BertLayer": "vllm.model_executor.models.bert",
    "ChunkedLocalAttentionManager": "vllm.v1.core.single_type_kv_cache_manager",
    "CompletionResponse": "vllm.entrypoints.openai.completion.protocol",
    "EngineDeadError": "vllm.v1.engine.exceptions",
    "FullAttentionManager": "vllm.v1.core.single_type_kv_cache_manager",
    "HfRenderer": "vllm.renderers.hf",
    "KVCacheBlock": "vllm.v1.core.kv_cache_utils",
    "KVCacheBlocks": "vllm.v1.core.kv_cache_manager",
    "KVCacheManager": "vllm.v1.core.kv_cache_manager",
    "Request": "vllm.v1.request",
    "RequestStatus": "vllm.v1.request",
    "RerankDocument": "vllm.entrypoints.pooling.scoring.protocol",
    "Scheduler": "vllm.v1.core.sched.scheduler",
    "SlidingWindowManager": "vllm.v1.core.single_type_kv_cache_manager",
    "StreamingInput": "vllm.engine.protocol",
    "UsageInfo": "vllm.entrypoints.pooling.embed.protocol",
    "compress_token_type_ids": "vllm.entrypoints.pooling.scoring.utils",
    "get_max_tokens": "vllm.entrypoints.serve.utils.api_utils",
    "resolve_chat_template_content_format": "vllm.renderers.hf",
    "resolve_chat_template_kwargs": "vllm.renderers.hf",
    "uses_fast_detokenizer": "vllm.v1.engine.detokenizer",
}
CORE_MODULES = ["vllm.v1.engine.core", "vllm.v1.executor.uniproc_executor"]
CPU_WORKER_MODULES = ["vllm.v1.worker.cpu_worker"]
# The model runners of these workers make the block copies that a scheduler asks for.
BLOCK_COPYING_WORKERS = {"vllm.v1.worker.gpu_worker.Worker", "vllm.v1.worker.cpu_worker.CPUWorker"}
# The methods that prefix sharing overrides or relies on, and the first parameters of each.
SCHEDULER_HOOKS = {
    "vllm.v1.core.sched.scheduler:Scheduler.schedule": [],
    "vllm.v1.core.sched.scheduler:Scheduler._handle_blocked_waiting_request": ["request"],
    "vllm.v1.core.sched.scheduler:Scheduler._get_local_prefix_cache_hit": ["request"],
    "vllm.v1.core.kv_cache_manager:KVCacheManager.create_kv_cache_blocks": ["blocks"],
    "vllm.v1.core.kv_cache_manager:KVCacheManager.take_kv_cache_block_copies": [],
    "vllm.v1.core.single_type_kv_cache_manager:FullAttentionManager._has_partial_local_hit": [],
    "vllm.v1.core.single_type_kv_cache_manager:FullAttentionManager.cache_blocks": ["request", "num_tokens"],
    "vllm.v1.core.block_pool:BlockPool.get_cached_block": ["block_hash", "kv_cache_group_ids"],
    "vllm.v1.core.block_pool:BlockPool.touch": ["blocks"],
    "vllm.v1.core.block_pool:BlockPool.unpin_blocks": ["blocks", "on_reuse"],
    "vllm.v1.core.kv_cache_utils:KVCacheBlock.set_block_hash": ["block_hash", "num_tokens"],
}

VERSION = vllm.__version__
Outputs = AsyncGenerator[RequestOutput, None]


def __getattr__(name: str) -> Any:
    if name not in LAZY:
        raise AttributeError(name)
    try:
        return getattr(import_module(LAZY[name]), name)
    except AttributeError as error:
        raise ImportError(str(error)) from error


def parse_serve_arguments(arguments: list[str], refuse: Callable[[str], NoReturn]) -> Namespace:
    parser = make_arg_parser(FlexibleArgumentParser())
    parser.error = refuse
    # Some flags have no negative form. Leaving the flag out means the same.
    known = parser._option_string_actions
    needless = {f"--no-{flag[2:]}" for flag in known} - known.keys()
    parsed: Namespace = parser.parse_args([argument for argument in arguments if argument not in needless])
    return parsed


def fit_context_to_cache(model: ModelConfig) -> None:
    """Where the user gave no context, vLLM's core keeps the model's own if the cache holds it, and else cuts it.

    The option `max_model_len=-1` does this too, but it loses the shorter defaults that vLLM has for some models.
    """
    if model.original_max_model_len is None:
        model.original_max_model_len = -1


def hub_commit(model: ModelConfig) -> str | None:
    """vLLM keeps a branch's name, with the commit that the branch pointed to attached. A folder has no commit."""
    return getattr(model.revision, "resolved", None) or getattr(model.hf_config, "_commit_hash", None)


@contextmanager
def core_process_from(factory: Callable[..., BaseProcess]) -> Iterator[None]:
    """Inside this block, vLLM calls `factory` in place of `multiprocessing.Process` to make its core."""
    original = engine_utils.get_mp_context
    engine_utils.get_mp_context = lambda: SimpleNamespace(Process=factory)
    try:
        yield
    finally:
        engine_utils.get_mp_context = original


def drop_prometheus_logger(llm: AsyncLLM) -> None:
    """vLLM adds this logger unasked. Nothing serves its metrics, and it does work for every row."""
    loggers = llm.logger_manager.stat_loggers
    loggers[:] = [logger for logger in loggers if not isinstance(logger, PrometheusStatLogger)]


@contextmanager
def extra_stat_logger(llm: AsyncLLM, logger: StatLoggerBase) -> Iterator[None]:
    llm.logger_manager.stat_loggers.append(logger)
    try:
        yield
    finally:
        llm.logger_manager.stat_loggers.remove(logger)


def salt_requests(llm: AsyncLLM, current_salt: Callable[[], str]) -> None:
    """Salt each request as it leaves for the core. Transcriptions have no `cache_salt`, and some handlers lose it."""
    send = llm.engine_core.add_request_async

    def send_salted(request: EngineCoreRequest) -> object:
        salt = request.cache_salt = current_salt()
        if request.mm_features:
            # The encoder cache ignores salts.
            request.mm_features = [replace(f, identifier=f"{salt}:{f.identifier}") for f in request.mm_features]
        return send(request)

    llm.engine_core.add_request_async = send_salted


def constrain_from_the_start(llm: AsyncLLM, unless: Callable[[], bool]) -> None:
    """Tell the core that a request's thinking is over, as the request leaves for it."""
    send = llm.engine_core.add_request_async

    def send_marked(request: EngineCoreRequest) -> object:
        if not unless():
            request.reasoning_ended = True
        return send(request)

    llm.engine_core.add_request_async = send_marked


_OTHERS = "headrace-others"


class CoreLink:
    """The front end's way to its core, with a message that carries several requests: the last holds the others."""

    def __init__(self, llm: AsyncLLM) -> None:
        self._client = llm.engine_core
        self._send = self._client._send_input

    async def check_core_unpacks(self) -> None:
        """Raises unless `unpack_carried_requests` has run in the core."""
        await self._client.call_utility_async("headrace_unpacks")

    def divert(self, add: Callable[[EngineCoreRequest, bytes], object], before_other: Callable[[], None]) -> None:
        """Pass each plain request to `add`, with its encoding. `before_other` keeps the messages in order."""

        def send(kind: EngineCoreRequestType, message: Any, *args: object, **kwargs: object) -> object:
            if kind is EngineCoreRequestType.ADD and not (message.mm_features or message.trace_headers):
                encoded, *tensors = self._client.encoder.encode(message)
                if not tensors:
                    return add(message, encoded)
            before_other()
            return self._send(kind, message, *args, **kwargs)

        self._client._send_input = send

    def restore(self) -> None:
        self._client._send_input = self._send

    def send_together(self, others: list[bytes], last: EngineCoreRequest) -> None:
        carried = {_OTHERS: msgspec.json.encode(others).decode()} if others else None
        self._send(EngineCoreRequestType.ADD, msgspec.structs.replace(last, trace_headers=carried))


@cache
def unpack_carried_requests() -> None:
    """The core's half of `CoreLink`. Each request gets what the core's reader would do for it."""
    core = resolve_name("vllm.v1.engine.core:EngineCoreProc")
    decode = resolve_name("vllm.v1.serial_utils:MsgpackDecoder")(EngineCoreRequest).decode
    preprocess, refuse = core.preprocess_add_request, core._handle_request_preproc_error

    def preprocess_all(self: Any, last: EngineCoreRequest) -> object:
        if last.trace_headers and _OTHERS in last.trace_headers:
            others, last.trace_headers = last.trace_headers[_OTHERS], None
            for request in map(decode, msgspec.json.decode(others, type=list[bytes])):
                try:
                    self.input_queue.put_nowait((EngineCoreRequestType.ADD, preprocess(self, request)))
                except Exception as error:
                    # From 0.33, the core says what is wrong with a request that is not valid.
                    if isinstance(error, VLLMValidationError) and hasattr(self, "_handle_request_validation_error"):
                        self._handle_request_validation_error(request, error)
                    else:
                        refuse(self, request)
        return preprocess(self, last)

    core.preprocess_add_request = preprocess_all
    core.headrace_unpacks = lambda self: True


@cache
def free_idle_token_masks(idle_rows: int = 256) -> None:
    """Once one request has had `allowed_token_ids`, the old runner clears a row of a vast mask after every request."""
    batch = getattr(sys.modules.get("vllm.v1.worker.gpu_input_batch"), "InputBatch", None)
    if batch is None:
        return
    remove, idle = batch.remove_request, 0

    def remove_and_free(self: Any, *args: object) -> object:
        nonlocal idle
        idle = 0 if self.has_allowed_token_ids else idle + 1
        if idle == idle_rows:
            self.allowed_token_ids_mask = self.allowed_token_ids_mask_cpu_tensor = None
        return remove(self, *args)

    batch.remove_request = remove_and_free


def remember_end_token(llm: AsyncLLM) -> None:
    """vLLM asks the tokenizer again for every request, which is slow."""
    llm.renderer.get_eos_token_id = cache(llm.renderer.get_eos_token_id)


def copy_chat_handler(
    handler: OpenAIServingChat, parser: type | None, ending: Callable[[], Sequence[int]] = tuple
) -> OpenAIServingChat:
    """The copy has this parser, and adds to each prompt the tokens that `ending` then gives."""
    handler = copy.copy(handler)
    renderer = handler.online_renderer = copy.copy(handler.online_renderer)
    handler.parser_cls = renderer.parser = parser
    render = renderer.render_chat

    async def render_with_ending(*args: object, **kwargs: object) -> object:
        rendered = await render(*args, **kwargs)
        if isinstance(rendered, tuple) and ending():
            _, (prompt,) = rendered
            prompt["prompt_token_ids"] = [*prompt["prompt_token_ids"], *ending()]
        return rendered

    renderer.render_chat = render_with_ending
    return handler


def date_harmony_prompts(current_date: Callable[[], str | None]) -> None:
    """vLLM takes no date from a request for gpt-oss."""
    make = harmony_utils.get_system_message
    harmony_utils.get_system_message = lambda **given: make(**{"start_date": current_date()} | given)


def template_arguments(state: State, request: ChatCompletionRequest) -> tuple[str | None, str, dict[str, object]]:
    """The operator's chat template if there is one, the format of content, and a request's arguments for a template."""
    online = state.online_renderer
    if hasattr(online.renderer, "resolve_chat_params"):
        params = online.renderer.resolve_chat_params(request.build_chat_params())
    else:  # Before 0.36
        params = request.build_chat_params(online.chat_template, online.chat_template_content_format)
        params = params.with_defaults(online.default_chat_template_kwargs)
    arguments = params.get_apply_chat_template_kwargs()
    return arguments.pop("chat_template", None), params.chat_template_content_format, arguments


def parser_suits(tokenizer: TokenizerLike, reasoning: str | None, tools: str | None = None) -> bool:
    try:
        if parser := ParserManager.get_parser(tools, reasoning, enable_auto_tools=True, tokenizer=tokenizer):
            parser(tokenizer)
    except Exception:  # Each parser has its own way to say what it lacks.
        return False
    return True


def end_thinking_budgets_with(args: Namespace, text: str) -> None:
    """Before 0.34, a model runner may know thinking's end only by this text, and would then write it into an answer."""
    if args.reasoning_config is None and vllm.__version_tuple__[:2] >= (0, 34):
        args.reasoning_config = ReasoningConfig(reasoning_end_str=text)


def suit_mistrals_grammars(args: Namespace) -> None:
    """Before 0.35, an engine keeps the grammar backend of its first request, and Mistral's tool calls need this one."""
    if args.structured_outputs_config.backend == "auto" and vllm.__version_tuple__[:2] < (0, 35):
        args.structured_outputs_config.backend = "guidance"


def pass_prompts_to_reasoning_parsers() -> None:
    """Later versions do this themselves."""

    def pass_on(parser: DelegatingParser, prompt: Sequence[int]) -> None:
        if hasattr(parser.reasoning_parser, "set_prompt_token_ids"):
            parser.reasoning_parser.set_prompt_token_ids(prompt)

    if not hasattr(ReasoningParser, "set_prompt_token_ids"):
        DelegatingParser.set_prompt_token_ids = pass_on


@cache
def check_repetition_when(is_due: Callable[[int, int], bool]) -> None:
    """`is_due` takes the tokens that a request has written, and its `min_pattern_size`. The cache patches only once."""
    check = scheduler_utils.check_sequence_repetition

    def check_if_due(tokens: Sequence[int], params: RepetitionDetectionParams) -> bool:
        return is_due(len(tokens), params.min_pattern_size) and check(tokens, params)

    scheduler_utils.check_sequence_repetition = check_if_due


def hook_messages(
    state: State, before: Callable[[ChatCompletionRequest], None], after: Callable[[ChatCompletionResponse], None]
) -> None:
    """The handler of `/v1/messages` answers each row as a chat request. Run two hooks around that call."""
    complete = state.anthropic_serving_messages.create_chat_completion

    async def hooked(request: ChatCompletionRequest, raw_request: None) -> object:
        before(request)
        result = await complete(request, raw_request)
        if isinstance(result, ChatCompletionResponse):
            after(result)
        return result

    state.anthropic_serving_messages.create_chat_completion = hooked


def hook_transcriptions(state: State, llm: AsyncLLM, watch: Callable[[Outputs, SamplingParams], Outputs]) -> None:
    """Pass the outputs of each request that the transcription handler makes through `watch`."""

    class Watched:
        def __getattr__(self, name: str) -> object:
            return getattr(llm, name)

        def generate(self, prompt: object, params: SamplingParams, *args: object, **kwargs: object) -> Outputs:
            return watch(llm.generate(prompt, params, *args, **kwargs), params)

    state.openai_serving_transcription.engine_client = Watched()


def skip_silence(state: State, is_silent: Callable[[Any, int], bool]) -> None:
    """Keep a recording's silent clips from the model, which would invent words for them."""
    handler = state.openai_serving_transcription
    decode, prepare = handler._decode_and_chunk_speech_async, handler._preprocess_speech_to_text
    starts: ContextVar[list[float]] = ContextVar("starts")

    async def decode_heard(sound: bytes) -> object:
        clips, seconds = await decode(sound)
        rate = int(handler.asr_config.sample_rate)
        placed = zip(accumulate(map(len, clips), initial=0), clips, strict=False)
        heard = {start / rate: clip for start, clip in placed if not is_silent(clip, rate)}
        starts.set(list(heard))
        # The language is detected from the first clip, so there must be one.
        return list(heard.values()) or clips[:1], seconds

    async def prepare_heard(**arguments: object) -> object:
        inputs, seconds, _ = await prepare(**arguments)
        return inputs[: len(starts.get())], seconds, starts.get()

    if handler.asr_config.max_audio_clip_s is not None:  # With no clips, vLLM asserts that there is just one input.
        handler._decode_and_chunk_speech_async, handler._preprocess_speech_to_text = decode_heard, prepare_heard


def hook_sound_files(wrap: Callable[..., object]) -> None:
    """Replace the function that reads a sound with libsndfile by `wrap(function, file, **options)`."""
    audio_io.load_audio_soundfile = partial(wrap, load_audio_soundfile)


def hook_pooling(state: State, wrap: Callable[..., object]) -> None:
    """Replace the method with which each pooling handler renders a prompt by `wrap(processor, method)`."""
    for holder in ("serving_embedding", "serving_classification", "serving_scores"):
        if handler := getattr(state, holder, None):
            handler.io_processor.render_async = wrap(handler.io_processor, handler.io_processor.render_async)


def has_score_template(state: State) -> bool:
    processor = getattr(getattr(state, "serving_scores", None), "io_processor", None)
    config = getattr(processor, "chat_template_config", processor)  # Before 0.36, the processor has it itself.
    # From 0.33, vLLM also finds the template that some sentence-transformers models have.
    own = getattr(processor, "saved_chat_template", None) or getattr(processor, "supports_score_template", False)
    return bool(getattr(config, "chat_template", None) or own)


def tokenize_params(llm: AsyncLLM, request: OpenAIBaseModel) -> TokenizeParams:
    # From 0.35, an embedding request also takes the renderer's defaults.
    if len(inspect.signature(request.build_tok_params).parameters) > 1:
        return request.build_tok_params(llm.model_config, llm.renderer.default_cmpl_tok_params)
    return request.build_tok_params(llm.model_config)


def verify_once(llm: AsyncLLM, params: SamplingParams) -> None:
    """Verify parameters that many rows share. vLLM would repeat that for each row, compiling any schema each time."""
    inputs = llm.input_processor
    params.verify(inputs.model_config, inputs.speculative_config, inputs.structured_outputs_config, inputs.tokenizer)
    params.verify = lambda *_: None


def parser_without_tools(state: State) -> type | None:
    """As much of the model's parser as has work to do on a chat that has no tools."""
    parser: Any = state.online_renderer.parser
    # vLLM joins a reasoning parser and a tool parser in a class of this name. Any other class is all of a piece.
    if parser is None or parser.always_adjust_request or parser.__name__ != "_Parser":
        return parser  # type: ignore[no-any-return]
    return type("_Parser", (parser,), {"tool_parser_cls": None}) if parser.reasoning_parser_cls else None


def has_old_runner(llm: AsyncLLM) -> bool:
    """Before 0.34, vLLM has an older model runner too. The CPU engine uses it."""
    return not getattr(llm.vllm_config, "use_v2_model_runner", True)


class SamplerLimits(NamedTuple):
    allowed_tokens: int
    biased_tokens: int
    stop_tokens: int


def sampler_limits(llm: AsyncLLM) -> SamplerLimits | None:
    """The most token ids that the GPU model runner takes in a request's fields. The old runner has no limits."""
    if has_old_runner(llm) or llm.model_config.runner_type != "generate":
        return None
    from vllm.v1.worker.gpu.sample import logit_bias

    return SamplerLimits(
        logit_bias.MAX_NUM_ALLOWED_TOKEN_IDS, logit_bias.MAX_NUM_LOGIT_BIAS_TOKENS, logit_bias.MAX_NUM_STOP_TOKEN_IDS
    )


async def cache_groups(llm: AsyncLLM) -> list[dict[str, object]]:
    """The `kind`, `block_size` and `sliding_window` of each KV cache group."""
    groups: list[dict[str, object]] = await llm.engine_core.call_utility_async("get_kv_cache_group_metadata")
    return groups


def layer_specs(cache: "KVCacheConfig") -> list["AttentionSpec"]:
    """What the cache holds for its layers. Before 0.35, one spec stands for all the layers of a group."""
    if vllm.__version_tuple__[:2] < (0, 35):
        return [group.kv_cache_spec for group in cache.kv_cache_groups]
    return [spec for group in cache.kv_cache_groups for spec in group.kv_cache_specs.values()]


def _copies_by_kernel() -> bool:
    return vllm.__version_tuple__[:2] >= (0, 35) and bool(current_platform.device_type == "cuda")


def bytes_gathered_per_copy(cache: "KVCacheConfig") -> int:
    """The most temporary memory that a model runner takes to copy one cache block."""
    if _copies_by_kernel():
        return 0
    # From 0.36, a scheduler is not told how the cache is laid out.
    strides = [tensor.block_stride for tensor in cache.kv_cache_tensors]
    return int(max(strides) if strides else cache.max_stage_bytes_per_block)


def copies_out_of_bounds() -> bool:
    """From 0.35, a CUDA kernel makes a step's block copies from a table of addresses, which it reads row by row.

    With two or more copies the table is laid out column by column, and only the trip through pinned memory fixes that.
    No probe may try it, since the kernel would write anywhere.
    """
    return _copies_by_kernel() and not current_platform.is_pin_memory_available()


def check_scheduler_hooks() -> None:
    """Raises ImportError, AttributeError or TypeError if this vLLM has changed one of SCHEDULER_HOOKS."""
    for name, expected in SCHEDULER_HOOKS.items():
        _, *parameters = inspect.signature(resolve_name(name)).parameters
        if parameters[: len(expected)] != expected:
            raise TypeError(f"{name} takes {parameters}")


class SchedulerHooks:
    """Overrides two private methods of vLLM's `Scheduler`, for a subclass of both that has these three members."""

    # The waiting requests that this step skips. Each keeps its place in the queue.
    deferred: set["Request"]
    shares_prefixes: Callable[["Request"], bool]
    # Takes a request, its cached blocks and their tokens, and the most tokens that it may take from the cache.
    extend_hit: Callable[["Request", "KVCacheBlocks", int, int], tuple["KVCacheBlocks", int]]

    def _handle_blocked_waiting_request(self, request: "Request", *args: object, **kwargs: object) -> object:
        if request in self.deferred:
            return False
        return super()._handle_blocked_waiting_request(request, *args, **kwargs)  # type: ignore[misc]

    def _get_local_prefix_cache_hit(self, request: "Request", *bound: object, **named: object) -> object:
        hit = super()._get_local_prefix_cache_hit(request, *bound, **named)  # type: ignore[misc]
        if not self.shares_prefixes(request):
            return hit
        if hasattr(request, "get_max_cache_hit_length"):
            limit = request.get_max_cache_hit_length(*bound, *named.values())
        else:  # Before 0.34. The last token is always computed, for its logits.
            limit = request.num_tokens - 1
        blocks, tokens, *rest = hit
        return *self.extend_hit(request, blocks, tokens, limit), *rest
