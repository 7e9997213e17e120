"""Starts vLLM, and answers through its serving path."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import vllm
from starlette.datastructures import State
from vllm import AsyncEngineArgs, AsyncLLMEngine
from vllm.entrypoints.launchers.api_server.entry import init_app_state
from vllm.lora.utils import get_adapter_absolute_path
from vllm.platforms import current_platform
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser

from headrace.base.errors import EngineDead, Misconfigured
from headrace.base.settings import Settings
from headrace.jobs.endpoints import CHAT, CLASSIFY, COMPLETIONS, EMBEDDINGS, RERANK, Body
from headrace.jobs.records import Reply
from headrace.workers.engines import revisions, tuning
from headrace.workers.engines.owners import Salts, salt_media_names
from headrace.workers.engines.protocol import Offer, Progress, Shortcut, Unsuitable
from headrace.workers.engines.vllm import architectures, salting, standby
from headrace.workers.engines.vllm.adapters import Adapters
from headrace.workers.engines.vllm.serving import Serving
from headrace.workers.engines.vllm.shortcuts import first_token, prefixes
from headrace.workers.engines.vllm.shortcuts.prefixes import probe
from headrace.workers.engines.vllm.steps import StepWatcher

try:
    from vllm.entrypoints.common.cli_args import make_arg_parser
except ImportError:  # Where it is in 0.32.
    from vllm.entrypoints.launchers.cli_args import make_arg_parser


class VllmEngine:
    def __init__(self, name: str, settings: Settings) -> None:
        self._name = name
        self._settings = settings
        self._salts = Salts(settings)

    @staticmethod
    def warm_up() -> None:
        standby.import_core()

    @staticmethod
    def get_ready(in_child: Callable[[], None]) -> None:
        standby.fork(in_child)

    def progress(self) -> Progress:
        self._watcher.progress.dead = self._llm.errored
        return self._watcher.progress

    async def start(self) -> dict[str, Any]:
        self._adapters = Adapters(self._settings.adapters_of(self._name))
        args = self._arguments()
        if args.tool_parser_plugin:
            ToolParserManager.import_tool_parser(args.tool_parser_plugin)
        if args.reasoning_parser_plugin:
            ReasoningParserManager.import_reasoning_parser(args.reasoning_parser_plugin)
        architectures.register()
        # This context gives `LLM`'s batch limits. A bare engine gets as little as an eighth of them.
        config = AsyncEngineArgs.from_cli_args(args).create_engine_config(UsageContext.LLM_CLASS)
        model = config.model_config
        architectures.pass_on(model)
        # A folder is read whole, so that is done while the model loads.
        revision = ThreadPoolExecutor(1).submit(_revision, model, self._adapter(args))
        self._share_prefixes(config)
        first_token.install(config)
        self._start_core(config)
        await self._llm.reset_mm_cache()
        state = State()
        await init_app_state(self._llm, state, args, await self._llm.get_supported_tasks())
        self._serving = Serving(self._name, self._llm, state, options=vars(args))
        self._pinned = {"revision": revision.result()["revision"], "sampling_defaults": model.get_diff_sampling_param()}
        return revision.result() | self._pinned

    async def adapt(self, name: str) -> dict[str, Any]:
        digest = await self._adapters.load(name, self._serving.state.openai_serving_models)
        return self._pinned | {"revision": f"{self._pinned['revision']}+{digest}"}

    def kinds(self) -> list[str]:
        return self._serving.kinds()

    def settled(self) -> dict[str, dict[str, Any]]:
        model, commit = self._settings.models[self._name], _commit(self._llm.model_config)
        # A tokenizer from elsewhere would be asked for the same commit.
        may_move = commit and not Path(model.source).exists() and not model.vllm_option("tokenizer")
        own = {self._name: {"vllm": model.vllm | {"revision": commit}}} if may_move else {}
        return own | self._adapters.settled()

    def _arguments(self) -> Any:
        on_cpu = current_platform.is_cpu()
        model = self._settings.models[self._name]
        options = tuning.engine_options(model, on_cpu) | self._adapters.options(model, on_cpu)
        tuning.set_environment(on_cpu)
        tuning.limit_media(self._settings)
        if on_cpu and options["enforce_eager"]:
            tuning.forgo_compiling()
        parser = make_arg_parser(FlexibleArgumentParser())

        def refuse(message: str) -> None:
            raise Misconfigured(f"vLLM {vllm.__version__} refuses the options of models.{self._name}.vllm: {message}")

        parser.error = refuse
        # Rows name the model. Where that is an adapter's name, the base needs another.
        base = f"base of {self._name}" if self._name in model.adapter_names() else self._name
        arguments = tuning.serve_arguments(base, options, self._settings.media_hosts)
        # Some flags have no negative form. Leaving one out says the same.
        known = parser._option_string_actions
        needless = {f"--no-{flag[2:]}" for flag in known} - known.keys()
        return parser.parse_args([argument for argument in arguments if argument not in needless])

    def _adapter(self, args: Any) -> str | None:
        """The folder of the LoRA adapter that vLLM gives rows that name this model."""
        paths = {adapter.name: adapter.path for adapter in args.lora_modules or ()}
        return str(get_adapter_absolute_path(paths[self._name])) if self._name in paths else None

    def _share_prefixes(self, config: Any) -> None:
        self._unshared: Unsuitable | None = None
        if self._settings.models[self._name].shortcuts.get("prefixes", True):
            try:
                prefixes.install(config)
            except Unsuitable as reason:
                self._unshared = reason

    def _start_core(self, config: Any) -> None:
        self._watcher = StepWatcher(config.scheduler_config.max_num_seqs * config.parallel_config.data_parallel_size)
        self._watcher.progress.context = config.model_config.max_model_len
        with standby.lent(config):
            self._llm = AsyncLLMEngine.from_vllm_config(
                config,
                UsageContext.LLM_CLASS,
                stat_loggers=[lambda *_, **__: self._watcher],
                disable_log_stats=True,
            )
        salting.install(self._llm, self._salts)
        # vLLM adds this logger unasked. Nothing serves its metrics, and it does work for every row.
        loggers = self._llm.logger_manager.stat_loggers
        loggers[:] = [logger for logger in loggers if type(logger).__name__ != "PrometheusStatLogger"]

    async def stop(self) -> None:
        self._llm.shutdown()

    async def answer(self, endpoint: str, body: Body) -> Reply:
        salt_media_names(body, self._salts.current())
        reply = await self._serving.answer(endpoint, body)
        # A dead engine fails every row in flight, and none of them is at fault.
        if not reply.ok and self._llm.errored:
            raise EngineDead("vLLM's core died.")
        return reply

    def shortcuts(self) -> list[Offer]:
        offers = [
            Offer("labels", CHAT, self._late("labels:Labels")),
            Offer("chat", CHAT, self._late("generating:chat")),
            Offer("completions", COMPLETIONS, self._late("generating:completions")),
            Offer("embeddings", EMBEDDINGS, self._late("embeddings:Embeddings")),
            Offer("classify", CLASSIFY, self._late("classifying:Classifying")),
            Offer("rerank", RERANK, self._late("reranking:Reranking")),
            Offer("prefixes", COMPLETIONS, self._prefixes, probe.AS_FIELD, beside="labels"),
            # Last, so that the others are proved against vLLM as it comes.
            first_token.offer(self._serving),
        ]
        return [offer for offer in offers if self._serving.serves(offer.endpoint)]

    def _prefixes(self, labels: Shortcut | None = None) -> Shortcut:
        if self._unshared:
            raise self._unshared
        return probe.Probe(self._serving, labels)

    def _late(self, maker: str) -> Callable[[], Shortcut]:
        """It imports late, so that a name that vLLM has moved costs only that shortcut."""
        return lambda: resolve_name(f"{__package__}.shortcuts.{maker}")(self._serving)


def _commit(model: Any) -> str | None:
    # vLLM keeps a branch's name, with the commit that it stood for attached.
    return getattr(model.revision, "resolved", None) or getattr(model.hf_config, "_commit_hash", None)


def _revision(model: Any, adapter: str | None) -> dict[str, str]:
    return revisions.identify(model.model, _commit(model) or model.revision, adapter)
